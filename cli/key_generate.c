/* `fx key generate`. */
#include <sys/stat.h>
#include <unistd.h>

#include "cli/session/command.h"
#include "core/base/path.h"
#include "pipelines/rounds/masks/ledger.h"

static const cli_option opt_output = {"output", 'o', "FILE", "the key file to create",
                                      .required = true};

static const cli_option opt_pair = {
    "pair", .help = "make a private key, its public half FILE.pub, and its ledger FILE.used"};

static const cli_option opt_sign = {"sign",
                                    .help = "make a signing key, and its public half in FILE.pub"};

static fx_status check_free(const char *path, fx_error *err)
{
    struct stat info;
    if (lstat(path, &info) != 0)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "choose another name: models may depend on the key in it",
                             "'%s' already exists, and a key never replaces a file", path);
}

static fx_status save(const fx_key *key, const char *path, const char *public_path,
                      const char *ledger_path, fx_error *err)
{
    FX_TRY(fx_key_save(key, key->kind, path, err));
    if (!public_path)
        return FX_OK;
    fx_key_kind half = key->kind == FX_KEY_SIGNING ? FX_KEY_SIGNER : FX_KEY_PUBLIC;
    fx_status st = fx_key_save(key, half, public_path, err);
    if (st == FX_OK && key->kind == FX_KEY_PRIVATE) {
        st = fx_ledger_create(ledger_path, key, err);
        if (st != FX_OK)
            unlink(public_path);
    }
    if (st != FX_OK)
        unlink(path); /* Nothing can depend on it yet. */
    return st;
}

static void print_summary(const fx_key *key, const char *path, const char *public_path)
{
    if (key->kind == FX_KEY_SIGNING) {
        printf("Wrote the signing key %s to %s\nKeep it private: whoever has it can sign as you.\n",
               fx_key_id_label(key->id).text, cli_safe(path));
        printf("Give others its public half, which is in %s\n", cli_safe(public_path));
        return;
    }
    printf("Wrote the key %s to %s\nKeep a copy somewhere safe: what it encrypts cannot be "
           "opened without it.\n",
           fx_key_id_label(key->id).text, cli_safe(path));
    if (public_path)
        printf("Give others its public half, which is in %s:\n%s\n", cli_safe(public_path),
               fx_key_public_line(key).text);
}

static fx_status run(cli_session *session, fx_error *err)
{
    fx_key_kind kind = cli_has(&session->args, &opt_sign)   ? FX_KEY_SIGNING
                       : cli_has(&session->args, &opt_pair) ? FX_KEY_PRIVATE
                                                            : FX_KEY_SHARED;
    bool pair = kind != FX_KEY_SHARED;
    const char *path = cli_value(&session->args, &opt_output);
    const char *public_path = pair ? fx_arena_printf(&session->arena, "%s.pub", path) : NULL;
    const char *ledger_path = fx_arena_printf(&session->arena, "%s" FX_LEDGER_SUFFIX, path);
    const char *folder = fx_path_parent(&session->arena, path);
    if (cli_has(&session->args, &opt_passphrase))
        return fx_fail_with_hint(err, FX_ERR_USAGE,
                                 FX_HINT("give it to '%s model pack'", fx_program()),
                                 "--passphrase encrypts a model, not a key");
    if (kind == FX_KEY_SIGNING && cli_has(&session->args, &opt_pair))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "--sign alone makes both halves",
                                 "--pair is for encryption, and a signing key never encrypts");
    if (!folder || !ledger_path || (pair && !public_path))
        return fx_out_of_memory(err);
    FX_TRY(check_free(path, err));
    if (pair)
        FX_TRY(check_free(public_path, err));
    if (kind == FX_KEY_PRIVATE)
        FX_TRY(check_free(ledger_path, err));
    FX_TRY(fx_path_make_folder(folder, err));

    fx_key *key = NULL;
    fx_status st = fx_key_generate(&key, kind, err);
    if (st == FX_OK)
        st = save(key, path, public_path, ledger_path, err);
    if (st == FX_OK && !cli_is_quiet())
        print_summary(key, path, public_path);
    fx_key_free(key);
    return st;
}

const cli_command cmd_key_generate = {
    .group = "key",
    .verb = "generate",
    .usage = "-o FILE [--pair | --sign]",
    .summary = "make a key to encrypt or to sign with",
    .description =
        "Writes a new random key that only you can read (mode 0600). It never replaces a file.",
    .examples = "fx key generate -o keys/model.key\n"
                "fx key generate -o keys/site-a.key --pair\n"
                "fx key generate -o keys/release.key --sign\n",
    .options = (const cli_option *const[]){&opt_output, &opt_pair, &opt_sign, NULL},
    .run = run,
};
