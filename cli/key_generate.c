/* `fx key generate`. */
#include <sys/stat.h>

#include "cli/command.h"
#include "core/path.h"

static const cli_option opt_output = {"output", 'o', "FILE", "the key file to create",
                                      .required = true};

static fx_status check_free(const char *path, fx_error *err)
{
    struct stat info;
    if (lstat(path, &info) != 0)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "choose another name: models may depend on the key in it",
                             "'%s' already exists, and a key never replaces a file", path);
}

static fx_status run(cli_session *session, fx_error *err)
{
    const char *path = cli_value(&session->args, &opt_output);
    const char *folder = fx_path_parent(&session->arena, path);
    FX_TRY(check_free(path, err));
    FX_TRY(folder ? fx_path_make_folder(folder, err) : fx_out_of_memory(err));

    fx_key *key = NULL;
    fx_status st = fx_key_generate(&key, FX_KEY_SHARED, err);
    if (st == FX_OK)
        st = fx_key_save(key, key->kind, path, err);
    if (st == FX_OK && !cli_is_quiet())
        printf("Wrote the key %s to %s\nKeep a copy somewhere safe: what it encrypts cannot be "
               "opened without it.\n",
               fx_key_id_label(key->id).text, cli_safe(path));
    fx_key_free(key);
    return st;
}

const cli_command cmd_key_generate = {
    .group = "key",
    .verb = "generate",
    .usage = "-o FILE",
    .summary = "make a key for the encrypted pipeline",
    .description =
        "Writes a new random key that only you can read (mode 0600). It never replaces a file.",
    .examples = "fx key generate -o keys/model.key\n",
    .options = (const cli_option *const[]){&opt_output, NULL},
    .run = run,
};
