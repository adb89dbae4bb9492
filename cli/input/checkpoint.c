/* Tells a whole checkpoint from the start of one. */
#include "cli/input/checkpoint.h"

#include "cli/input/history.h"
#include "core/base/path.h"
#include "core/model/rearrange.h"

fx_status cli_open_checkpoint(cli_session *session, const char *path, fx_model **model,
                              fx_error *err)
{
    fx_model **slot;
    FX_TRY(cli_model_slot(session, &slot, err));
    FX_TRY(fx_model_open(slot, path,
                         &(fx_read_options){.ctx = &session->ctx, .keys = &session->keys}, err));
    *model = *slot;
    return FX_OK;
}

/* Only its index is needed, which takes neither a key nor a base. */
static fx_status open_reference(cli_session *session, fx_model **reference, fx_error *err)
{
    const char *path;
    if (cli_state_path(session, "init", &path, &(fx_error){0}) == FX_OK &&
        cli_open_checkpoint(session, path, reference, &(fx_error){0}) == FX_OK)
        return FX_OK;
    FX_TRY(cli_open_history(session, err));
    const fx_history *history = &session->history;
    for (size_t i = history->count; i--;) {
        path = fx_path_join(&session->arena, history->folder, history->rounds[i].file);
        if (!path)
            return fx_out_of_memory(err);
        if (cli_open_checkpoint(session, path, reference, &(fx_error){0}) == FX_OK)
            break;
    }
    return FX_OK;
}

fx_status cli_check_whole(cli_session *session, const fx_model *model, bool *was_compared,
                          fx_error *err)
{
    fx_model *reference = NULL;
    FX_TRY(open_reference(session, &reference, err));
    *was_compared = reference;
    if (!reference || fx_model_check_like(model, reference, err) == FX_OK)
        return FX_OK;
    fx_error_hint(err, "if its writer was stopped, use an earlier round; if the network has "
                       "changed, pack a new init file");
    return fx_wrap(err, FX_ERR_DATA, "'%s' is half written, or another network's", model->path);
}
