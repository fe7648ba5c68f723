// SPDX-License-Identifier: GPL-2.0

#include <linux/debugfs.h>

struct dentry *supp_helper_debugfs_create_dir(const char *name,
					      struct dentry *parent)
{
	return debugfs_create_dir(name, parent);
}

struct dentry *supp_helper_debugfs_create_file(const char *name, umode_t mode,
					       struct dentry *parent,
					       void *data,
					       const struct file_operations *fops)
{
	return debugfs_create_file(name, mode, parent, data, fops);
}

struct dentry *supp_helper_debugfs_create_short_file(const char *name, umode_t mode,
						     struct dentry *parent, void *data,
						     const struct debugfs_short_fops *fops)
{
	return debugfs_create_file(name, mode, parent, data, fops);
}

struct dentry *supp_helper_debugfs_lookup(const char *name,
					  struct dentry *parent)
{
	return debugfs_lookup(name, parent);
}

void supp_helper_debugfs_remove(struct dentry *dentry)
{
	debugfs_remove(dentry);
}

struct dentry *supp_helper_file_dentry(const struct file *file)
{
	return file_dentry(file);
}

int supp_helper_debugfs_file_get(struct dentry *dentry)
{
	return debugfs_file_get(dentry);
}

void supp_helper_debugfs_file_put(struct dentry *dentry)
{
	debugfs_file_put(dentry);
}
