/* Opens a difference's note, and joins it to its base. */
#include "pipelines/pbuf/difference.h"

#include "core/base/limits.h"
#include "core/measure/fingerprint.h"
#include "core/model/counterpart.h"
#include "pipelines/pbuf/packed_tensor.h"
#include "pipelines/stages/encrypted.h"

bool fx_is_difference(const fx_model *model)
{
    return fx_packing_of(model) && fx_packing_of(model)->base.exists;
}

bool fx_is_lossy_difference(const fx_model *model)
{
    return fx_is_difference(model) && fx_packing_of(model)->lossy;
}

bool fx_lacks_base(const fx_model *model)
{
    return fx_is_difference(model) && !fx_packed_state_of(model)->base;
}

fx_status fx_open_note(const fx_model *model, fx_error *err)
{
    fx_packed_state *state = model->state;
    if (state->note_is_open)
        return FX_OK;
    FX_TRY(
        fx_packed_resume(state, ((const fx_packed_tensor *)model->tensors->detail)->recipe, err));
    FX_TRY(fx_compact_open_note(&state->compact, state->chain, model->count, &state->note,
                                (fx_arena *)&model->arena, err));
    state->note_is_open = true;
    fx_buf_release(&state->compact.index);
    return FX_OK;
}

fx_status fx_note_of(const fx_model *model, const fx_note **note, fx_error *err)
{
    fx_status st = fx_blame_damage(err, fx_open_note(model, err));
    *note = &fx_packed_state_of(model)->note;
    return fx_wrap(err, st, "cannot read '%s'", model->path);
}

fx_status fx_keyed_fingerprint(const fx_model *model, const char *fingerprint, fx_label *keyed,
                               fx_error *err)
{
    FX_TRY(fx_note_of(model, &(const fx_note *){0}, err));
    *keyed = fx_encrypted_keyed_hash(fx_packed_state_of(model)->chain, fingerprint);
    return FX_OK;
}

bool fx_states_checksum(const fx_model *model)
{
    return fx_packing_of(model) && fx_packing_of(model)->compact;
}

fx_status fx_checksum_of(const fx_model *model, uint64_t *checksum, const fx_context *ctx,
                         fx_error *err)
{
    if (!fx_states_checksum(model))
        return fx_model_checksum(model, checksum, ctx, err);
    const fx_note *note;
    FX_TRY(fx_note_of(model, &note, err));
    *checksum = note->checksum;
    return FX_OK;
}

fx_status fx_check_stated_checksum(const fx_model *model, const fx_context *ctx, fx_error *err)
{
    if (!fx_states_checksum(model))
        return FX_OK;
    uint64_t stated, found;
    FX_TRY(fx_checksum_of(model, &stated, ctx, err));
    FX_TRY(fx_model_checksum(model, &found, ctx, err));
    if (found == stated)
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        fx_is_difference(model) ? "verify its base; if that is whole, pack the difference again"
                                : "pack it again",
        "'%s' states a fingerprint that starts with %s, and decodes to one that starts with %s",
        model->path, fx_checksum_label(stated).text, fx_checksum_label(found).text);
}

static void count_dependent(fx_packed_state *base)
{
    static _Atomic uint64_t last_serial;
    if (++base->dependents == 2)
        base->serial = ++last_serial;
}

fx_status fx_attach_base(const fx_model *model, const fx_model *base, fx_error *err)
{
    fx_packed_state *state = model->state;
    state->links = 1 + (fx_is_difference(base) ? fx_packed_state_of(base)->links : 0);
    if (state->links > FX_MAX_CHAIN)
        return fx_chain_too_long(model, err);
    fx_model *counterpart = NULL;
    fx_status st = fx_counterpart_new(&counterpart, model, base, err);
    fx_model_free(st == FX_OK ? state->base : counterpart);
    FX_TRY(st);
    state->attached = base;
    state->base = counterpart;
    if (base->class == &fx_packed_model)
        count_dependent(base->state);
    return FX_OK;
}

fx_status fx_is_base_of(const fx_model *model, const fx_model *base, bool *is_base,
                        const fx_context *ctx, fx_error *err)
{
    const fx_note *note;
    FX_TRY(fx_note_of(model, &note, err));
    if (fx_packing_of(model)->base.is_bound)
        return fx_model_has_digest(base, &note->base_digest, is_base, ctx, err);
    uint64_t checksum;
    FX_TRY(fx_checksum_of(base, &checksum, ctx, err));
    *is_base = checksum == note->base_checksum;
    return FX_OK;
}

/* The digest is taken from the values that the base decodes to, and never from what a file states.
 * So the outermost one vouches for all the links under it. */
fx_status fx_check_binding(const fx_model *model, const fx_context *ctx, fx_error *err)
{
    while (fx_is_difference(model) && !fx_packing_of(model)->base.is_bound)
        model = fx_packed_state_of(model)->attached;
    if (!fx_is_difference(model))
        return FX_OK;
    const fx_packed_state *state = model->state;
    bool is_base;
    FX_TRY(fx_is_base_of(model, state->attached, &is_base, ctx, err));
    if (is_base)
        return FX_OK;
    fx_fingerprint needed = {state->note.base_checksum, state->note.base_digest};
    return fx_fail_with_hint(
        err, FX_ERR_BASE,
        FX_HINT("get the base again from its source; '%s model hash' prints fingerprints",
                fx_program()),
        "wrong base: '%s' needs the model with the fingerprint %s, and '%s' has other "
        "values under the same checksum",
        model->path, fx_fingerprint_label(&needed).text,
        state->attached->path[0] ? state->attached->path : "the base");
}

const char *fx_base_path(const fx_model *model)
{
    if (!fx_is_difference(model) || fx_lacks_base(model))
        return NULL;
    return fx_packed_state_of(model)->base->path;
}

fx_label fx_base_label(const fx_model *model)
{
    const fx_packed_state *state = model->state;
    fx_base_outline base = state->packing.base;
    fx_label what = base.has_round ? fx_label_printf("the model of round %d", base.round)
                                   : fx_label_printf("the model");
    if (!state->note_is_open)
        return fx_label_printf("%s that it was packed against", what.text);
    return fx_label_printf("%s whose fingerprint starts with %s", what.text,
                           fx_checksum_label(state->note.base_checksum).text);
}

fx_status fx_report_missing_base(const fx_model *model, fx_error *err)
{
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             FX_HINT("give that model with %s; '%s model hash' prints fingerprints",
                                     fx_option("base"), fx_program()),
                             "'%s' is a difference, and needs as its base %s", model->path,
                             fx_base_label(model).text);
}

fx_status fx_chain_too_long(const fx_model *model, fx_error *err)
{
    return fx_fail_with_hint(
        err, FX_ERR_DATA, "save one of them as a whole model, and start from that",
        "'%s' is in a chain of more than the limit of %d differences", model->path, FX_MAX_CHAIN);
}
