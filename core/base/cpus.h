/* How much of the machine to use when the caller does not say. */
#ifndef FX_CORE_BASE_CPUS_H
#define FX_CORE_BASE_CPUS_H

/* Each thread costs about 3 MiB, and this many already outrun most disks. */
enum { FX_MOST_DEFAULT_THREADS = 16 };

/* The most threads to start unasked: the above, or fewer if a control group of this process has a
 * smaller CPU quota, which is rounded up. `root` goes before /proc and /sys; it is "" but in tests.
 */
unsigned fx_cpu_allowance(const char *root);

/* The default number of threads: the CPUs that this process may run on, within its allowance. */
unsigned fx_cpu_count(void);

#endif
