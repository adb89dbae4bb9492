/* Starts a child, hands it a model's open files over a socket, and awaits its report. */
#include "core/formats/keras/rehearsal.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/formats/zip/read.h"

/* Set only in a child, to the number of its socket. */
static const char socket_variable[] = "FX_REHEARSAL";
/* The exit status of a child that never came to the file. It is the loader's too. */
enum { CANNOT_START = 127 };

typedef struct {
    fx_input input, zip; /* Their descriptors keep their numbers in the child. */
    unsigned cpu_seconds;
    char path[PATH_MAX];
} request;

typedef struct {
    fx_status status;
    fx_error error;
} report;

static fx_status model_over(fx_model **model, const char *path, fx_input input, fx_error *err)
{
    FX_TRY(fx_model_new(model, path, err));
    (*model)->input = input;
    (*model)->size = input.size;
    return FX_OK;
}

static fx_status open_request(fx_model **model, const request *asked, fx_error *err)
{
    FX_TRY(model_over(model, asked->path, asked->input, err));
    if (!asked->zip.is_file)
        return FX_OK;
    FX_TRY(model_over(&(*model)->owned, asked->path, asked->zip, err));
    return fx_zip_open((*model)->owned, err);
}

void fx_rehearsal_serve(fx_status (*run)(fx_model *model, fx_error *err))
{
    const char *number = secure_getenv(socket_variable);
    if (!number)
        return;
    int parent = (int)strtol(number, NULL, 10);
    request asked;
    if (recv(parent, &asked, sizeof asked, 0) != sizeof asked)
        _exit(CANNOT_START);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_CPU, &(struct rlimit){asked.cpu_seconds, asked.cpu_seconds});

    fx_model *model;
    report result = {0};
    result.status = open_request(&model, &asked, &result.error);
    if (result.status == FX_OK)
        result.status = run(model, &result.error);
    _exit(send(parent, &result, sizeof result, 0) < 0);
}

/* The command is the program alone, or the loader and the library. */
static void find_command(const char *command[static 2])
{
    Dl_info own, loader = {0};
    struct link_map *map;
    /* The loader has no name for the program itself. */
    bool is_library =
        dladdr1(socket_variable, &own, (void **)&map, RTLD_DL_LINKMAP) && *map->l_name;
    if (is_library)
        dladdr((void *)getauxval(AT_BASE), &loader); /* NOLINT(performance-no-int-to-ptr) */
    command[0] = loader.dli_fname ? loader.dli_fname : is_library ? "ld.so" : "/proc/self/exe";
    command[1] = is_library ? map->l_name : NULL;
}

/* Returns an errno. */
static int spawn(pid_t *child, const char *const *command, const request *asked, int socket)
{
    size_t count = 0;
    while (environ && environ[count])
        count++;
    char **variables = calloc(count + 2, sizeof *variables);
    if (!variables)
        return ENOMEM;
    fx_label variable = fx_label_printf("%s=%d", socket_variable, socket);
    variables[0] = variable.text;
    for (size_t i = 0; i < count; i++)
        variables[i + 1] = environ[i];

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&files, socket, socket);
    posix_spawn_file_actions_adddup2(&files, asked->input.fd, asked->input.fd);
    if (asked->zip.is_file)
        posix_spawn_file_actions_adddup2(&files, asked->zip.fd, asked->zip.fd);
    int failure = posix_spawnp(child, command[0], &files, NULL, (char *const *)command, variables);
    posix_spawn_file_actions_destroy(&files);
    free(variables);
    return failure;
}

/* Counts short waits instead of reading a clock, so that time spent suspended is not charged. */
static bool ends_in_time(int from_child, unsigned seconds)
{
    enum { TICKS_PER_SECOND = 10 };
    struct pollfd watched = {.fd = from_child, .events = POLLIN};
    for (uint64_t ticks = 0; ticks < (uint64_t)seconds * TICKS_PER_SECOND;) {
        int ready = poll(&watched, 1, 1000 / TICKS_PER_SECOND);
        if (ready > 0)
            return true;
        ticks += ready == 0 || errno != EINTR;
    }
    return false;
}

static fx_status await(pid_t child, int from_child, unsigned seconds, fx_error *err)
{
    bool in_time = ends_in_time(from_child, seconds);
    if (!in_time)
        kill(child, SIGKILL);
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    if (!in_time)
        return fx_fail_with_hint(err, FX_ERR_IO, "copy the file to a local disk, and try again",
                                 "HDF5 did not finish reading it in %u seconds", seconds);
    if (WIFEXITED(status) && WEXITSTATUS(status) == CANNOT_START)
        return fx_fail_with_hint(err, FX_ERR_IO,
                                 "if fx was moved or removed, start the program again",
                                 "the process that tries Keras files could not load fx");
    report result;
    if (read(from_child, &result, sizeof result) != sizeof result)
        return fx_reject(err, "HDF5 cannot read it: its structure is damaged");
    *err = result.error;
    return result.status;
}

/* Without what only this process can reach. */
static fx_input open_file_of(const fx_model *model)
{
    const fx_input *input = &model->input;
    return (fx_input){input->is_file, input->fd, .size = input->size, .modified = input->modified};
}

fx_status fx_rehearse(const fx_model *model, fx_rehearsal_limits limits, fx_error *err)
{
    request asked = {.input = open_file_of(model), .cpu_seconds = limits.cpu_seconds};
    if (model->owned)
        asked.zip = open_file_of(model->owned);
    snprintf(asked.path, sizeof asked.path, "%s", model->path);
    const char *command[3] = {0};
    find_command(command);

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot make a pair of sockets");
    pid_t child = 0;
    if (send(ends[0], &asked, sizeof asked, 0) == sizeof asked)
        errno = spawn(&child, command, &asked, ends[1]);
    fx_status st = errno ? fx_fail_errno(err, FX_ERR_IO, "cannot start '%s'", command[0]) : FX_OK;
    close(ends[1]); /* So that the child's death ends the wait. */
    if (st == FX_OK)
        st = await(child, ends[0], limits.wait_seconds, err);
    close(ends[0]);
    return st;
}
