/* Tries each form that the plan's pipeline reads, and takes the first that reads back exactly. */
#include "cli/resume/exact_init.h"

#include <unistd.h>

#include "cli/input/checkpoint.h"
#include "cli/input/history.h"
#include "cli/input/input.h"
#include "cli/output/output.h"
#include "core/measure/fingerprint.h"
#include "pipelines/pbuf/pack.h"

typedef struct {
    cli_session *session;
    fx_model *source; /* With the round that it is to have. */
    fx_fingerprint fingerprint;
    const char *draft_path;
    fx_context silent; /* A form that loses something is dropped, and needs no warning. */
} drafter;

/* In the source's dtypes, since OpenFL's layouts hold even a counter as float32. */
static fx_status has_same_values(drafter *d, const fx_model *draft, bool *same, fx_error *err)
{
    fx_model *view;
    fx_fingerprint found;
    FX_TRY(cli_unlock(d->session, draft, err));
    FX_TRY(cli_view(d->session, draft, &view, err));
    for (size_t i = 0; i < view->count; i++)
        view->tensors[i].dtype = d->source->tensors[i].dtype;
    FX_TRY(fx_model_index_names(view, err));
    fx_status st = fx_model_fingerprint(view, &found, &d->silent, err);
    *same = st == FX_OK &&
            fx_streq(fx_fingerprint_label(&found).text, fx_fingerprint_label(&d->fingerprint).text);
    return st == FX_ERR_DATA ? FX_OK : st;
}

/* Leaves `init` alone if the pipeline cannot hold the model exactly. */
static fx_status try_pipeline(drafter *d, fx_pipeline pipeline, const fx_model **init,
                              fx_error *err)
{
    fx_carry_settings(&pipeline, d->source);
    fx_pack_options packing = {.pipeline = &pipeline, .audience = &d->session->audience};
    fx_write_options options = {.ctx = &d->silent, .replace = true, .particulars = &packing};
    fx_status st =
        fx_model_save(d->source, d->draft_path, &fx_format_pbuf, &options, &(uint64_t){0}, err);
    if (st != FX_OK)
        return st == FX_ERR_DATA ? FX_OK : st;

    fx_model *draft;
    bool same;
    st = cli_open_checkpoint(d->session, d->draft_path, &draft, err);
    unlink(d->draft_path);
    FX_TRY(st);
    FX_TRY(has_same_values(d, draft, &same, err));
    if (same)
        *init = draft;
    return FX_OK;
}

static bool serves_as_it_is(const fx_model *source, int32_t round, const fx_pipeline *planned,
                            const fx_keyring *audience)
{
    for (size_t i = 0; i < audience->count; i++)
        if (!fx_round_is_for(source, audience->keys[i]))
            return false;
    const fx_packing *packing = fx_packing_of(source);
    return packing && !packing->compact && source->round == round && fx_packed_by(source, planned);
}

fx_status cli_make_exact_init(cli_session *session, const fx_model *source, int32_t round,
                              const char *init_path, const fx_model **init, fx_error *err)
{
    drafter d = {.session = session,
                 .silent = {.threads = session->ctx.threads, .readers = session->ctx.readers}};
    cli_output output = {init_path, .format = &fx_format_pbuf};
    FX_TRY(cli_settle_pipeline(session, &output, FX_FILE_OF_RUN, err));
    const fx_pipeline *planned = &output.pipeline;
    FX_TRY(fx_model_fingerprint(source, &d.fingerprint, &session->ctx, err)); /* Finds damage. */
    if (serves_as_it_is(source, round, planned, &session->audience)) {
        *init = source;
        return FX_OK;
    }

    *init = NULL;
    FX_TRY(cli_view(session, source, &d.source, err));
    d.source->round = round;
    d.draft_path = fx_arena_printf(&session->arena, "%s.%ld.tmp", init_path, (long)getpid());
    if (!d.draft_path)
        return fx_out_of_memory(err);
    FX_TRY(try_pipeline(&d, *planned, init, err));
    /* fx's classes read each other's tensors, so any of them can start from zstd's. */
    if (!*init && planned->steps[0].stage->codec)
        FX_TRY(try_pipeline(&d, fx_pipeline_exact(planned), init, err));
    if (*init)
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("give the plan one of fx's pipelines, such as zstd; or accept the change with "
                "'%s model pack -i MODEL -o start.pbuf --dtype float32', and resume from that file",
                fx_program()),
        "the plan's pipeline '%s' cannot hold '%s' without changing its values",
        fx_pipeline_name(planned).text, source->path);
}
