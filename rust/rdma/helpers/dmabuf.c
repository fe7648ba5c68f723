// SPDX-License-Identifier: GPL-2.0

#include <linux/dma-buf.h>
#include <linux/module.h>

MODULE_IMPORT_NS("DMA_BUF");

size_t rdma_helper_dma_buf_size(const struct dma_buf *dmabuf)
{
	return dmabuf->size;
}

const char *rdma_helper_dma_buf_exp_name(const struct dma_buf *dmabuf)
{
	return dmabuf->exp_name;
}

bool rdma_helper_dma_buf_is_writable(const struct dma_buf *dmabuf)
{
	return dmabuf->file->f_mode & FMODE_WRITE;
}

void *rdma_helper_iosys_map_vaddr(const struct iosys_map *map)
{
	return map->vaddr;
}
