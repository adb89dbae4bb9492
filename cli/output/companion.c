/* Opens a companion file, and chooses its keys: only those with which the user can read it back. */
#include "cli/output/companion.h"

#include "cli/input/input.h"
#include "cli/output/target.h"
#include "core/base/path.h"

static fx_status check_path(const char *path, const cli_session *session, const cli_output *output,
                            fx_error *err)
{
    const char *hint = "name a file of its own";
    if (fx_streq(path, "-") || !cli_can_be_file(path))
        return fx_fail_with_hint(err, FX_ERR_USAGE, hint,
                                 "'%s' is not a regular file, which the next run could read", path);
    if (fx_streq(path, output->path) || fx_path_same_file(path, output->path))
        return fx_fail_with_hint(err, FX_ERR_USAGE, hint, "'%s' is also the output", path);
    for (size_t i = 0; i < session->model_count; i++)
        if (session->models[i] && fx_path_same_file(path, session->models[i]->path))
            return fx_fail_with_hint(err, FX_ERR_USAGE, hint, "'%s' is also an input", path);
    return FX_OK;
}

static bool has_secret(const fx_keyring *ring)
{
    return ring->count || ring->passphrase;
}

/* Does nothing if `ring` has a secret already. A key comes before a passphrase, which is slow. */
static fx_status take_secrets(fx_keyring *ring, fx_keyring *from, fx_error *err)
{
    if (has_secret(ring))
        return FX_OK;
    for (size_t i = 0; i < from->count; i++)
        if (from->keys[i]->kind != FX_KEY_PUBLIC)
            FX_TRY(fx_keyring_add_copy(ring, from->keys[i], err));
    return ring->count || !from->passphrase ? FX_OK : fx_keyring_copy_passphrase(ring, from, err);
}

static fx_status take_own_secrets(fx_keyring *ring, cli_session *session, fx_error *err)
{
    fx_keyring *own = &session->keys;
    if (has_secret(ring))
        return FX_OK;
    if (fx_keyring_has_own_source(own) || (own->default_file && fx_path_exists(own->default_file)))
        FX_TRY(fx_keyring_load(own, &session->ctx, err));
    FX_TRY(fx_keyring_passphrase(own, false, &(const char *){0}, err));
    return take_secrets(ring, own, err);
}

static fx_status open_with(cli_companion *c, fx_keyring *keys, const fx_context *ctx, fx_error *err)
{
    fx_model_free(c->old);
    c->old = NULL;
    fx_status st = fx_model_open(&c->old, c->path, &(fx_read_options){ctx, .keys = keys}, err);
    if (st == FX_ERR_DATA)
        fx_error_hint(err, "restore it, or name a new file to start afresh");
    return st;
}

/* The output's secrets open it as a rule, and the user's when the output moves to another key. */
static fx_status open_old(cli_companion *c, cli_session *session, fx_error *err)
{
    if (has_secret(&c->audience)) {
        FX_TRY(open_with(c, &c->audience, &session->ctx, err));
        if (!fx_is_encrypted(c->old) || !fx_packing_of(c->old)->compact)
            return FX_OK;
        fx_status st = fx_note_of(c->old, &(const fx_note *){0}, err);
        if (st != FX_ERR_DATA)
            return st;
    }
    FX_TRY(open_with(c, &session->keys, &session->ctx, err));
    return cli_find_key(session, c->old, err);
}

fx_status cli_companion_open(cli_companion *c, cli_session *session, cli_output *output,
                             fx_error *err)
{
    FX_TRY(check_path(c->path, session, output, err));
    c->audience.loaded = true;
    FX_TRY(take_secrets(&c->audience, &session->audience, err));
    FX_TRY(fx_lock_file(&c->lock, c->path, err));
    if (c->lock.is_held)
        FX_TRY(open_old(c, session, err));
    if (c->old)
        FX_TRY(fx_state_open(&c->last, c->old, c->kind, err));

    /* A file that was encrypted stays so, whatever the output is. */
    bool is_secret = has_secret(&session->audience) || (c->old && fx_is_encrypted(c->old));
    if (is_secret)
        FX_TRY(take_own_secrets(&c->audience, session, err));
    c->pipeline = fx_pipeline_lossless(has_secret(&c->audience));
    if (is_secret && !has_secret(&c->audience) && !c->old)
        cli_log(CLI_WARNING,
                "'%s' is protected only by its mode, since there is no secret key here to read it "
                "back with; give one with --key-file to encrypt it",
                c->path);

    /* Nothing locks a file that is new. Of two commands that make it, the second fails to commit.
     */
    fx_outfile_options options = {
        .replace = c->old != NULL, .seeks = true, .mode = 0600, .force_mode = true, .leads = true};
    fx_status st = fx_outfile_new(&c->out, c->path, options, err);
    output->companion = c->out;
    c->target = (fx_state_target){fx_proto_writer_for(c->out), &c->pipeline, &c->audience};
    return fx_wrap(err, st, "cannot write '%s'", c->path);
}

void cli_companion_release(cli_companion *companion)
{
    fx_outfile_free(companion->out);
    fx_state_release(&companion->last);
    fx_model_free(companion->old);
    fx_keyring_release(&companion->audience);
    fx_lock_release(&companion->lock);
}
