// SPDX-License-Identifier: GPL-2.0
/*
 * Exports dma-bufs that a CPU cannot use as memory, as a GPU may. An ioctl on the device returns
 * one. With a nonzero argument it maps as I/O memory. Otherwise mapping it fails, which the
 * core warns about.
 */
#include <linux/dma-buf.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

static struct sg_table *map_for_dma(struct dma_buf_attachment *attachment,
				    enum dma_data_direction direction)
{
	return ERR_PTR(-ENODEV);
}

static void unmap_for_dma(struct dma_buf_attachment *attachment, struct sg_table *table,
			  enum dma_data_direction direction)
{
}

static void release(struct dma_buf *dmabuf)
{
}

static int map_as_io(struct dma_buf *dmabuf, struct iosys_map *map)
{
	/* Any access through it would fault. */
	iosys_map_set_vaddr_iomem(map, (__force void __iomem *)LIST_POISON1);
	return 0;
}

static int fail_to_map(struct dma_buf *dmabuf, struct iosys_map *map)
{
	return -EOPNOTSUPP;
}

static const struct dma_buf_ops unmappable_ops = {
	.map_dma_buf = map_for_dma,
	.unmap_dma_buf = unmap_for_dma,
	.release = release,
	.vmap = fail_to_map,
};

static const struct dma_buf_ops io_ops = {
	.map_dma_buf = map_for_dma,
	.unmap_dma_buf = unmap_for_dma,
	.release = release,
	.vmap = map_as_io,
};

static long export(struct file *file, unsigned int command, unsigned long is_io)
{
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dmabuf;
	int fd;

	info.ops = is_io ? &io_ops : &unmappable_ops;
	info.size = PAGE_SIZE;
	info.flags = O_RDWR;
	info.priv = THIS_MODULE;
	dmabuf = dma_buf_export(&info);
	if (IS_ERR(dmabuf))
		return PTR_ERR(dmabuf);

	fd = dma_buf_fd(dmabuf, O_CLOEXEC);
	if (fd < 0)
		dma_buf_put(dmabuf);
	return fd;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = export,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "rox_far_memory",
	.fops = &operations,
};

module_misc_device(device);

MODULE_DESCRIPTION("dma-bufs that rox must refuse");
MODULE_IMPORT_NS("DMA_BUF");
MODULE_LICENSE("GPL");
