/* Linked into a second fx, this stands between the program, with its libraries, and libc.
 *
 * FAULT="CALLS N ACTION" strikes the Nth call of a kind, and says so on stderr.
 *   CALLS:  alloc, write (also truncate, sync, close and rename) or read
 *   ACTION: fail; shrink, which halves the file being read; or a signal's number */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define VISIBLE __attribute__((visibility("default")))

static const char *calls = "", *action = "";
static atomic_long countdown;

/* What runs after main, such as gcov, is not under test. */
static void disarm(void)
{
    countdown = 0;
}

__attribute__((constructor)) static void read_fault(void)
{
    const char *fault = getenv("FAULT"), *space = fault ? strchr(fault, ' ') : NULL;
    if (space) {
        char *end;
        atexit(disarm);
        countdown = strtol(space, &end, 10);
        action = end + 1;
        calls = fault;
    }
}

static void halve(int fd)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (truncate(path, lseek(fd, 0, SEEK_END) / 2) != 0)
        abort();
}

/* Returns true if the call is to fail. */
static bool strikes(const char *kind, int fd, int error)
{
    static const char notice[] = "fault injected\n";
    if (strncmp(calls, kind, strlen(kind)) != 0 || --countdown != 0)
        return false;
    syscall(SYS_write, STDERR_FILENO, notice, strlen(notice));
    if (strcmp(action, "shrink") == 0)
        halve(fd);
    else if (strcmp(action, "fail") != 0)
        kill(getpid(), (int)strtol(action, NULL, 10));
    errno = error;
    return strcmp(action, "fail") == 0;
}

/* Defines a function that passes its call on, unless the fault strikes. */
#define INTERPOSE(type, name, parameters, arguments, struck, failure)                          \
    VISIBLE type name parameters                                                               \
    {                                                                                          \
        static __typeof__(name) *real;                                                         \
        if (!real)                                                                             \
            *(void **)&real = dlsym(RTLD_NEXT, #name);                                         \
        return (struck) ? (failure) : real arguments; /* NOLINT(bugprone-macro-parentheses) */ \
    }

#define ALLOC strikes("alloc", -1, ENOMEM)
#define WRITE(fd) ((fd) > STDERR_FILENO && strikes("write", fd, ENOSPC))

/* clang-format off */
INTERPOSE(void *, malloc, (size_t size), (size), ALLOC, NULL)
INTERPOSE(void *, calloc, (size_t nmemb, size_t size), (nmemb, size), ALLOC, NULL)
INTERPOSE(void *, realloc, (void *ptr, size_t size), (ptr, size), ALLOC, NULL)
INTERPOSE(ssize_t, write, (int fd, const void *buf, size_t n), (fd, buf, n), WRITE(fd), -1)
INTERPOSE(ssize_t, pwrite, (int fd, const void *buf, size_t n, off_t offset),
          (fd, buf, n, offset), WRITE(fd), -1)
INTERPOSE(ssize_t, pwrite64, (int fd, const void *buf, size_t n, off_t offset),
          (fd, buf, n, offset), WRITE(fd), -1)
INTERPOSE(int, ftruncate, (int fd, off_t length), (fd, length), WRITE(fd), -1)
INTERPOSE(int, ftruncate64, (int fd, off_t length), (fd, length), WRITE(fd), -1)
INTERPOSE(int, fsync, (int fd), (fd), WRITE(fd), -1)
INTERPOSE(int, close, (int fd), (fd), WRITE(fd), -1)
INTERPOSE(int, rename, (const char *old, const char *new), (old, new), WRITE(3), -1)
INTERPOSE(ssize_t, pread, (int fd, void *buf, size_t nbytes, off_t offset),
          (fd, buf, nbytes, offset), strikes("read", fd, EIO), -1)
/* clang-format on */

/* Keys are not in malloc's memory. */
void *sodium_malloc(size_t size);
INTERPOSE(void *, sodium_malloc, (size_t size), (size), ALLOC, NULL)
