// SPDX-License-Identifier: GPL-2.0
/* Makes the guest's kernel report a fault, which tools/vm/run and the selftests must notice. */

#include <linux/delay.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/netdevice.h>
#include <linux/slab.h>
#include <net/net_namespace.h>

static char fault[32];
module_param_string(fault, fault, sizeof(fault), 0600);
MODULE_PARM_DESC(fault, "What to do wrong, once. See faults[].");

static char when[32] = "load";
module_param_string(when, when, sizeof(when), 0600);
MODULE_PARM_DESC(when, "load, new_veth or namespace_exit");

static void warn(void)
{
	WARN_ON(true);
}

static void warn_once(void)
{
	WARN_ON_ONCE(true);
}

static void underflow(void)
{
	refcount_t count = REFCOUNT_INIT(0);

	refcount_dec(&count);
}

static void leak(void)
{
	/* The slab allocator's caches keep stale pointers to the last few. */
	for (int i = 0; i < 500; i++) {
		void *object = kzalloc(64, GFP_KERNEL);

		/* The compiler may drop an allocation that nothing uses. */
		barrier_data(object);
	}
}

static void use_after_free(void)
{
	int *object = kzalloc_obj(*object), *stale = object;

	OPTIMIZER_HIDE_VAR(stale);
	kfree(object);
	if (stale)
		READ_ONCE(*stale);
}

static void lock_both(struct mutex *outer, struct mutex *inner)
{
	guard(mutex)(outer);
	guard(mutex)(inner);
}

static void invert_locks(void)
{
	static DEFINE_MUTEX(first);
	static DEFINE_MUTEX(second);

	lock_both(&first, &second);
	lock_both(&second, &first);
}

static void count_without_lock(struct work_struct *work)
{
	static unsigned long count;

	for (unsigned long end = jiffies + HZ; time_before(jiffies, end);) {
		count++;
		barrier_data(&count);
	}
}

static void race(void)
{
	static DECLARE_WORK(work, count_without_lock);

	queue_work(system_dfl_wq, &work);
	count_without_lock(NULL);
	flush_work(&work);
}

static const struct {
	const char *name;
	void (*commit)(void);
} faults[] = {
	{ "warn", warn },
	{ "warn_once", warn_once },
	{ "underflow", underflow },
	{ "leak", leak },
	{ "use_after_free", use_after_free },
	{ "invert_locks", invert_locks },
	{ "race", race },
};

static void misbehave(const char *occasion, unsigned int delay_ms)
{
	if (!sysfs_streq(when, occasion))
		return;
	when[0] = 0;
	msleep(delay_ms);
	for (int i = 0; i < ARRAY_SIZE(faults); i++)
		if (sysfs_streq(fault, faults[i].name))
			faults[i].commit();
}

static int netdev_event(struct notifier_block *block, unsigned long event, void *info)
{
	if (event == NETDEV_REGISTER && strstarts(netdev_notifier_info_to_dev(info)->name, "veth"))
		misbehave("new_veth", 0);
	return NOTIFY_DONE;
}

/* By then, a program that does not wait for its namespaces has exited. */
static void namespace_exit(struct net *net)
{
	misbehave("namespace_exit", 1000);
}

static struct notifier_block notifier = { .notifier_call = netdev_event };
static struct pernet_operations namespace_ops = { .exit = namespace_exit };

/* Not __init, so that a leak's backtrace can still name it. The module cannot be unloaded. */
static int misbehave_init(void)
{
	int err;

	misbehave("load", 0);
	err = register_pernet_subsys(&namespace_ops);
	if (err)
		return err;
	err = register_netdevice_notifier(&notifier);
	if (err)
		unregister_pernet_subsys(&namespace_ops);
	return err;
}
module_init(misbehave_init);

MODULE_DESCRIPTION("Faults for testing the rox test bed");
MODULE_LICENSE("GPL");
