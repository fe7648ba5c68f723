// SPDX-License-Identifier: GPL-2.0

#include <linux/debugfs.h>
#include <linux/err.h>
#include <linux/string.h>

/* The start of a file's data. */
struct rdma_debugfs_value {
	u64 (*get)(const struct rdma_debugfs_value *value);
	int (*set)(const struct rdma_debugfs_value *value, const u8 *text,
		   size_t len);
};

static ssize_t value_read(struct file *file, char __user *buf, size_t count,
			  loff_t *pos)
{
	const struct rdma_debugfs_value *value = file->private_data;
	char text[24];
	int len;

	len = scnprintf(text, sizeof(text), "%llu\n", value->get(value));
	return simple_read_from_buffer(buf, count, pos, text, len);
}

static ssize_t value_write(struct file *file, const char __user *buf,
			   size_t count, loff_t *pos)
{
	const struct rdma_debugfs_value *value = file->private_data;
	u8 text[64];

	if (count > sizeof(text))
		return -EINVAL;
	if (copy_from_user(text, buf, count))
		return -EFAULT;
	return value->set(value, text, count) ?: count;
}

/* Nothing calls these once the file is removed, even while it is open. */
static const struct debugfs_short_fops value_fops = {
	.read = value_read,
	.write = value_write,
	.llseek = default_llseek,
};

struct dentry *rdma_helper_debugfs_create_value(const char *name, umode_t mode,
						struct dentry *parent,
						struct rdma_debugfs_value *value)
{
	return debugfs_create_file(name, mode, parent, value, &value_fops);
}

struct dentry *rdma_helper_debugfs_create_dir(const char *name,
					      struct dentry *parent)
{
	return debugfs_create_dir(name, parent);
}

bool rdma_helper_debugfs_exists(const char *name, struct dentry *parent)
{
	struct dentry *found = debugfs_lookup(name, parent);

	if (IS_ERR_OR_NULL(found))
		return false;
	dput(found);
	return true;
}

void rdma_helper_debugfs_remove(struct dentry *dentry)
{
	debugfs_remove(dentry);
}
