/* Looks at what an output's name leads to, and copies a file there. */
#include "cli/output/target.h"

#include <sys/stat.h>
#include <unistd.h>

#include "core/base/path.h"
#include "core/formats/format.h"

bool cli_can_be_file(const char *path)
{
    return fx_outfile_descriptor(path) < 0 && (fx_path_is_file(path) || !fx_path_exists(path));
}

static bool holds_secret_key(const char *path)
{
    char start[sizeof FX_SECRET_PREFIX] = "";
    fx_input input = {0};
    fx_error ignored;
    if (fx_path_is_file(path) && fx_input_open(&input, path, &ignored) == FX_OK)
        fx_input_read(&input, 0, start, sizeof start - 1, &ignored);
    fx_input_release(&input);
    return fx_streq(start, FX_SECRET_PREFIX);
}

fx_status cli_may_replace(const cli_session *session, const char *path, bool *replace,
                          fx_error *err)
{
    if (fx_outfile_descriptor(path) == STDOUT_FILENO && isatty(STDOUT_FILENO))
        return fx_fail_with_hint(err, FX_ERR_USAGE,
                                 "pipe it to another command, or name a file with -o",
                                 "a model is not text, and standard output is a terminal");
    if (holds_secret_key(path))
        return fx_fail_with_hint(err, FX_ERR_DATA, "choose another name with -o",
                                 "'%s' holds a key, and a model never replaces one", path);
    *replace = cli_has(&session->args, &opt_force);
    if (*replace || !fx_path_is_file(path) || fx_outfile_descriptor(path) >= 0)
        return FX_OK;
    *replace = cli_can_ask() && cli_agrees_to_replace(path);
    if (*replace)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "give --force to replace it, or choose another name with -o",
                             "'%s' already exists", path);
}

bool cli_shares_descriptor(const cli_output *output, int descriptor)
{
    struct stat file, stream;
    return stat(output->path, &file) == 0 && fstat(descriptor, &stream) == 0 &&
           fx_same_file(&file, &stream);
}

/* A terminal or /dev/null keeps no model to spoil. */
static bool text_would_spoil(const cli_output *output, int descriptor)
{
    struct stat stream;
    return cli_shares_descriptor(output, descriptor) && fstat(descriptor, &stream) == 0 &&
           !S_ISCHR(stream.st_mode);
}

fx_status cli_check_unspoiled(const cli_output *output, fx_error *err)
{
    if (!cli_has_logged() || !text_would_spoil(output, STDERR_FILENO))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE, "leave out 2>&1, or give --no-warnings",
                             "the model in '%s' is spoiled, since messages went there too",
                             output->path);
}

fx_status cli_check_room_for_json(const cli_session *session, const cli_output *output,
                                  fx_error *err)
{
    if (!cli_has(&session->args, &opt_json) || !text_would_spoil(output, STDOUT_FILENO))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE, "leave out --json, or name another file with -o",
                             "--json and the model '%s' would both go to standard output",
                             output->path);
}

fx_status cli_copy_input(const fx_input *input, const char *path, fx_outfile_options options,
                         fx_error *err)
{
    fx_outfile *out = NULL;
    options.readers = fx_readers_of(input->fd, options.readers);
    fx_status st = fx_outfile_new(&out, path, options, err);
    if (st == FX_OK)
        st = fx_copy_bytes(input, 0, input->size, out, err);
    if (st == FX_OK)
        st = fx_input_check_unchanged(input, err);
    if (st == FX_OK)
        st = fx_outfile_commit(out, err);
    fx_outfile_free(out);
    return st;
}
