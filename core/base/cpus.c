/* Counts the CPUs at hand, within the quota that either version of control groups may set. */
#include "core/base/cpus.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/base/text.h"

/* Empty if the file cannot be read: most of those that are asked for do not exist. */
static void read_text(const char *folder, const char *name, char *text, size_t capacity)
{
    char path[PATH_MAX];
    text[0] = '\0';
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    ssize_t size = read(fd, text, capacity - 1);
    text[FX_MAX(size, 0)] = '\0';
    close(fd);
}

/* In CPUs. A group without a quota has "max" for it in version 2, and -1 in version 1. */
static double own_quota(const char *folder, bool version_2)
{
    char text[64], *rest;
    read_text(folder, version_2 ? "cpu.max" : "cpu.cfs_quota_us", text, sizeof text);
    long long quota = strtoll(text, &rest, 10);
    if (quota <= 0)
        return INFINITY;
    if (!version_2)
        read_text(folder, "cpu.cfs_period_us", text, sizeof text);
    long long period = strtoll(version_2 ? rest : text, NULL, 10);
    return period > 0 ? (double)quota / (double)period : INFINITY;
}

/* Every group above binds too. Going up also finds the quota of a container that is told its
 * group's full name, but has that group mounted as the top. */
static double tightest_quota(const char *root, const char *group, bool version_2)
{
    char folder[PATH_MAX];
    int length = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root,
                          version_2 ? "" : "/cpu", group);
    if (length >= (int)sizeof folder)
        return INFINITY;
    char *below_top = folder + length - strlen(group);
    double quota = own_quota(folder, version_2);
    for (char *slash; (slash = strrchr(below_top, '/'));) {
        *slash = '\0';
        quota = fmin(quota, own_quota(folder, version_2));
    }
    return quota;
}

static bool has_cpu_controller(char *controllers)
{
    while (controllers)
        if (fx_streq(strsep(&controllers, ","), "cpu"))
            return true;
    return false;
}

unsigned fx_cpu_allowance(const char *root)
{
    char groups[2 * PATH_MAX];
    read_text(root, "proc/self/cgroup", groups, sizeof groups);

    /* A line is "number:controllers:group", and version 2 names no controllers. */
    double allowance = FX_MOST_DEFAULT_THREADS;
    for (char *lines = groups; lines;) {
        char *rest = strsep(&lines, "\n");
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        if (!rest)
            continue;
        bool version_2 = controllers[0] == '\0';
        if (version_2 || has_cpu_controller(controllers))
            allowance = fmin(allowance, tightest_quota(root, rest, version_2));
    }
    return (unsigned)ceil(allowance);
}

static unsigned own_allowance;

static void find_allowance(void)
{
    own_allowance = fx_cpu_allowance("");
}

unsigned fx_cpu_count(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT; /* The library asks at every call. */
    pthread_once(&once, find_allowance);

    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return own_allowance; /* The machine has more CPUs than a set can hold. */
    return FX_MIN((unsigned)CPU_COUNT(&allowed), own_allowance);
}
