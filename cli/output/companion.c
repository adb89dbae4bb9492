/* Opens a companion file, and starts the one that will replace it. */
#include "cli/output/companion.h"

#include "cli/input/input.h"
#include "cli/output/target.h"
#include "core/base/path.h"

const cli_option opt_residual = {
    "residual", 0, "FILE",
    .help = "keep what quantize or masked loses here, and add it the next time"};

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

static fx_status open_with(cli_companion *c, fx_keyring *keys, const fx_context *ctx, fx_error *err)
{
    fx_model_free(c->old);
    c->old = NULL;
    fx_status st = fx_model_open(&c->old, c->path,
                                 &(fx_read_options){ctx, .keys = keys, .is_state = true}, err);
    if (st == FX_ERR_DATA)
        fx_error_hint(err, "restore it, or name a new file to start afresh");
    return st;
}

/* The output's secrets open it as a rule, and the user's when the output moves to another key. */
static fx_status open_old(cli_companion *c, cli_session *session, fx_error *err)
{
    if (session->audience.count || session->audience.passphrase) {
        FX_TRY(open_with(c, &session->audience, &session->ctx, err));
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
    FX_TRY(fx_lock_file(&c->lock, c->path, err));
    if (c->lock.is_held)
        FX_TRY(open_old(c, session, err));
    if (c->old) {
        FX_TRY(fx_state_open(&c->last, c->old, c->kind, err));
        FX_TRY(cli_follow(session, c->old, false, err));
    }

    fx_secrecy_facts facts = cli_secrecy_facts(session, FX_FILE_SIDE, c->path);
    facts.origin = output->from_spec ? FX_BY_SPEC : FX_BY_DEFAULT;
    facts.output_audience = &session->audience;
    c->pipeline = fx_pipeline_lossless(false);
    FX_TRY(fx_secrecy_decide(&c->pipeline, &c->audience, &facts, &session->ctx, err));

    /* Nothing locks a file that is new. Of two commands that make it, the second fails to commit.
     */
    fx_outfile_options options = {
        .replace = c->old != NULL, .seeks = true, .mode = 0600, .force_mode = true, .leads = true};
    fx_status st = fx_outfile_new(&c->out, c->path, options, err);
    output->companions[output->companion_count++] = c->out;
    c->target = (fx_state_target){fx_proto_writer_for(c->out), &c->pipeline, &c->audience};
    return fx_wrap(err, st, "cannot write '%s'", c->path);
}

fx_status cli_check_residual(const cli_args *args, const cli_output *output, fx_error *err)
{
    if (!cli_has(args, &opt_residual) || output->asked.steps[0].stage == &fx_stage_quantize)
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_USAGE, "give --pipeline quantize:bits=N, or leave out --residual",
        "--residual keeps what 'quantize' loses, and the pipeline does not start with it");
}

fx_status cli_write_with_residual(cli_session *session, const fx_model *model, fx_state_record step,
                                  cli_output *output, fx_error *err)
{
    fx_residual residual = {.next.record = step};
    cli_companion file = {cli_value(&session->args, &opt_residual), .kind = FX_KIND_SENDER};
    size_t companion_count = output->companion_count;
    residual.next.record.kind = file.kind;
    output->residual = &residual;
    fx_status st = cli_companion_open(&file, session, output, err);
    if (st == FX_OK)
        st = fx_residual_begin(&residual, model, &file.last, &file.target, &session->ctx, err);
    if (st == FX_OK)
        st = cli_write_prepared(session, model, output, err);
    fx_residual_release(&residual);
    cli_companion_release(&file);
    output->residual = NULL;
    output->companion_count = companion_count;
    return st;
}

void cli_companion_release(cli_companion *companion)
{
    fx_outfile_free(companion->out);
    fx_state_release(&companion->last);
    fx_model_free(companion->old);
    fx_keyring_release(&companion->audience);
    fx_lock_release(&companion->lock);
}
