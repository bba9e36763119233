// SPDX-License-Identifier: GPL-2.0 OR MIT
// Stands in for NVIDIA's kernel module. The pretend GPU's state lives here, so only a real reboot clears it.
#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/reboot.h>
#include <linux/sched.h>

#define GPU_MAJOR 195
#define UVM_MAJOR 510

static int persistence = 1, resets, wedged, reset_seconds, hang_at_reboot, context, xids, last_xid;
static atomic_t clients;
module_param(persistence, int, 0644);
module_param(resets, int, 0644);         // Counted by nvidia-smi.
module_param(wedged, int, 0644);         // A reset fails.
module_param(reset_seconds, int, 0644);  // How long a reset takes.
module_param(hang_at_reboot, int, 0644); // The kernel's own shutdown never ends.
module_param(context, int, 0444);        // The process that computes on the GPU.
module_param(xids, int, 0444);           // How many were logged. NVML reports each as an event.
module_param(last_xid, int, 0444);
module_param_named(clients, clients.counter, int, 0444);

// Only the kernel can write a record of the kernel's facility.
static int print_line(const char *text, const struct kernel_param *unused)
{
	const char *after_address = strstr(text, "): ");

	printk(KERN_WARNING "%s", text);
	if (strstr(text, "Xid") && after_address && sscanf(after_address, "): %d", &last_xid) == 1)
		xids++;
	return 0;
}
static const struct kernel_param_ops line_ops = {.set = print_line};
module_param_cb(line, &line_ops, NULL, 0200);

static int device_open(struct inode *inode, struct file *file)
{
	if (imajor(inode) == UVM_MAJOR) {
		context = current->tgid;
		file->private_data = (void *)(long)context;
	} else if (iminor(inode) == 0) {
		atomic_inc(&clients);
	}
	return 0;
}

static int device_release(struct inode *inode, struct file *file)
{
	if (imajor(inode) == UVM_MAJOR)
		cmpxchg(&context, (int)(long)file->private_data, 0);
	else if (iminor(inode) == 0)
		atomic_dec(&clients);
	return 0;
}
static const struct file_operations device_ops = {.owner = THIS_MODULE, .open = device_open, .release = device_release};

static int before_reboot(struct notifier_block *block, unsigned long event, void *unused)
{
	if (hang_at_reboot)
		pr_emerg("stand-in driver: hanging in the kernel's shutdown\n");
	while (hang_at_reboot)
		ssleep(1);
	return NOTIFY_DONE;
}
static struct notifier_block reboot_block = {.notifier_call = before_reboot, .priority = INT_MAX};

static int __init start(void)
{
	return register_chrdev(GPU_MAJOR, "nvidia", &device_ops) ?: register_chrdev(UVM_MAJOR, "nvidia-uvm", &device_ops) ?:
	       register_reboot_notifier(&reboot_block);
}
module_init(start);
MODULE_VERSION("580.95.05");
MODULE_LICENSE("Dual MIT/GPL");
