/* Matches bases by checksum. A difference states its own, so a chain is decoded only once. */
#include "pipelines/pbuf/bases.h"

#include "core/base/limits.h"
#include "core/measure/fingerprint.h"

fx_status fx_bases_offer(fx_bases *bases, const fx_model *model, fx_arena *arena, fx_error *err)
{
    fx_offer *offers = fx_arena_grow(arena, bases->offers, bases->count, sizeof *offers);
    if (!offers)
        return fx_out_of_memory(err);
    bases->offers = offers;
    offers[bases->count++] = (fx_offer){.model = model};
    return FX_OK;
}

static fx_status find_checksum(fx_offer *offer, const fx_context *ctx, fx_error *err)
{
    if (!offer->has_checksum)
        FX_TRY(fx_checksum_of(offer->model, &offer->checksum, ctx, err));
    offer->has_checksum = true;
    return FX_OK;
}

/* A difference that changes nothing has the checksum of its base. So several offers may match, and
 * one that is ready to read comes first. */
static fx_status find_offer(fx_bases *bases, uint64_t checksum, fx_offer **found,
                            const fx_context *ctx, fx_error *err)
{
    *found = NULL;
    for (fx_offer *offer = bases->offers; offer < bases->offers + bases->count; offer++) {
        if (offer->is_waiting)
            continue;
        FX_TRY(find_checksum(offer, ctx, err));
        if (offer->checksum == checksum && (!*found || !fx_lacks_base(offer->model)))
            *found = offer;
        if (*found && !fx_lacks_base((*found)->model))
            break;
    }
    return FX_OK;
}

static fx_status report_missing(const fx_bases *bases, const fx_model *model, fx_error *err)
{
    fx_status st = fx_report_missing_base(model, err);
    const fx_offer *only = bases->count == 1 ? bases->offers : NULL;
    fx_error needed = *err;
    if (only && only->has_checksum && only->model != model)
        fx_error_set(err, "wrong base: %s, and that of '%s' starts with %s", needed.message,
                     only->model->path, fx_checksum_label(only->checksum).text);
    else if (bases->count > 1)
        fx_error_set(err, "wrong base: %s, and none of the %zu given is that model", needed.message,
                     bases->count);
    fx_error_hint(err, "%s", needed.hint);
    return st;
}

static fx_status supply(fx_bases *bases, const fx_model *model, size_t depth, const fx_context *ctx,
                        fx_error *err);

static fx_status make_ready(fx_bases *bases, fx_offer *offer, size_t depth, const fx_context *ctx,
                            fx_error *err)
{
    offer->is_waiting = true;
    fx_status st = supply(bases, offer->model, depth + 1, ctx, err);
    offer->is_waiting = false;
    return st;
}

static fx_status supply(fx_bases *bases, const fx_model *model, size_t depth, const fx_context *ctx,
                        fx_error *err)
{
    if (!fx_lacks_base(model))
        return FX_OK;
    if (depth > FX_MAX_CHAIN)
        return fx_chain_too_long(model, err);
    const fx_note *note;
    fx_offer *offer;
    FX_TRY(fx_note_of(model, &note, err));
    FX_TRY(find_offer(bases, note->base_checksum, &offer, ctx, err));

    const fx_model *base = offer ? offer->model : NULL;
    if (offer) {
        offer->serves_an_offer |= depth > 0;
        offer->serves_an_input |= depth == 0;
        FX_TRY(make_ready(bases, offer, depth, ctx, err));
    } else if (bases->find_elsewhere) {
        FX_TRY(bases->find_elsewhere(bases->user, note->base_checksum, &base, err));
    }
    return base ? fx_attach_base(model, base, err) : report_missing(bases, model, err);
}

fx_status fx_bases_supply(fx_bases *bases, const fx_model *model, const fx_context *ctx,
                          fx_error *err)
{
    return supply(bases, model, 0, ctx, err);
}

static int rank_of(const fx_offer *offer)
{
    return offer->serves_an_offer ? 0 : offer->serves_an_input ? 1 : 2;
}

fx_status fx_bases_newest(fx_bases *bases, const fx_model **newest, const fx_context *ctx,
                          fx_error *err)
{
    const fx_offer *best = bases->offers;
    for (size_t i = 0; i < bases->count; i++)
        FX_TRY(make_ready(bases, &bases->offers[i], 0, ctx, err));
    for (size_t i = 1; i < bases->count; i++)
        best = rank_of(&bases->offers[i]) > rank_of(best) ? &bases->offers[i] : best;
    *newest = bases->count ? best->model : NULL;
    return FX_OK;
}
