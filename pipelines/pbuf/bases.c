/* Matches bases by checksum. A difference states its own, so a chain is found without decoding. */
#include "pipelines/pbuf/bases.h"

#include <stdlib.h>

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

/* Several offers may match: a round can change nothing, or go back to an earlier model. One that is
 * ready to read comes first. */
static fx_status find_offer(fx_bases *bases, uint64_t checksum, fx_offer **found,
                            const fx_context *ctx, fx_error *err)
{
    *found = NULL;
    for (fx_offer *offer = bases->offers; offer < bases->offers + bases->count; offer++) {
        bool is_ready = !fx_lacks_base(offer->model);
        if (offer->was_tried && !is_ready)
            continue;
        FX_TRY(find_checksum(offer, ctx, err));
        if (offer->checksum == checksum && (!*found || is_ready))
            *found = offer;
        if (*found == offer && is_ready)
            break;
    }
    return FX_OK;
}

static fx_status report_missing(const fx_bases *bases, const fx_model *model, fx_error *err)
{
    fx_report_missing_base(model, err);
    const fx_offer *only = bases->count == 1 ? bases->offers : NULL;
    fx_error needed = *err;
    if (only && only->has_checksum && only->model != model)
        fx_error_set(err, "wrong base: %s, and that of '%s' starts with %s", needed.message,
                     only->model->path, fx_checksum_label(only->checksum).text);
    else if (bases->count > 1)
        fx_error_set(err, "wrong base: %s, and none of the %zu given is that model", needed.message,
                     bases->count);
    fx_error_hint(err, "%s", needed.hint);
    return FX_ERR_BASE;
}

typedef struct fx_found_base {
    struct fx_found_base *next;
    uint64_t checksum;
    fx_model *model;
} found_base;

static void drop_found(found_base **link)
{
    found_base *found = *link;
    *link = found->next;
    fx_model_free(found->model);
    free(found);
}

void fx_bases_release(fx_bases *bases)
{
    while (bases->found)
        drop_found(&bases->found);
}

/* Differences from one model share it. One that none of them uses any more is closed. */
static fx_status find_elsewhere(fx_bases *bases, uint64_t checksum, fx_model **base, fx_error *err)
{
    for (found_base **link = &bases->found; *link;) {
        if ((*link)->checksum == checksum) {
            *base = fx_model_share((*link)->model);
            return FX_OK;
        }
        if ((*link)->model->sharers)
            link = &(*link)->next;
        else
            drop_found(link);
    }
    FX_TRY(bases->find_elsewhere(bases->user, checksum, base, err));
    if (!*base)
        return FX_OK;
    found_base *found = malloc(sizeof *found);
    if (!found)
        return fx_out_of_memory(err);
    *found = (found_base){bases->found, checksum, fx_model_share(*base)};
    bases->found = found;
    return FX_OK;
}

typedef struct {
    fx_bases *bases;
    const fx_context *ctx;
    const fx_model *dead_end; /* The first model for which no base was found. */
} search;

/* Depth first, and through each offer once. It is no error that the model stays without a base. */
static fx_status seek_base(search *s, const fx_model *model, size_t depth, fx_error *err)
{
    if (!fx_lacks_base(model))
        return FX_OK;
    if (depth > FX_MAX_CHAIN)
        return fx_chain_too_long(model, err);
    const fx_note *note;
    FX_TRY(fx_note_of(model, &note, err));
    for (;;) {
        fx_offer *offer;
        FX_TRY(find_offer(s->bases, note->base_checksum, &offer, s->ctx, err));
        if (!offer)
            break;
        offer->was_tried = true;
        FX_TRY(seek_base(s, offer->model, depth + 1, err));
        if (fx_lacks_base(offer->model))
            continue;
        offer->serves_an_offer |= depth > 0;
        offer->serves_an_input |= depth == 0;
        return fx_attach_base(model, offer->model, err);
    }

    fx_model **base = &((fx_model *)model)->owned;
    fx_model_free(*base);
    *base = NULL;
    if (s->bases->find_elsewhere)
        FX_TRY(find_elsewhere(s->bases, note->base_checksum, base, err));
    if (!*base && !s->dead_end)
        s->dead_end = model;
    return *base ? fx_attach_base(model, *base, err) : FX_OK;
}

/* The depth is 0 for an input, and 1 for an offer. */
static fx_status supply(fx_bases *bases, const fx_model *model, size_t depth, const fx_context *ctx,
                        fx_error *err)
{
    for (size_t i = 0; i < bases->count; i++)
        bases->offers[i].was_tried = bases->offers[i].model == model;
    search s = {.bases = bases, .ctx = ctx, .dead_end = NULL};
    FX_TRY(seek_base(&s, model, depth, err));
    return s.dead_end && fx_lacks_base(model) ? report_missing(bases, s.dead_end, err) : FX_OK;
}

fx_status fx_bases_supply(fx_bases *bases, const fx_model *model, const fx_context *ctx,
                          fx_error *err)
{
    /* A lone base that must be read for its checksum is hashed in the same walk. */
    const fx_offer *first = bases->offers;
    if (fx_lacks_base(model) && fx_packing_of(model)->base.is_bound && bases->count == 1 &&
        !first->has_checksum && !fx_states_checksum(first->model))
        FX_TRY(fx_model_fingerprint(first->model, &(fx_fingerprint){0}, ctx, err));
    FX_TRY(supply(bases, model, 0, ctx, err));
    return fx_check_binding(model, ctx, err);
}

/* A difference that changes its base outdates every copy of that, not just the one it uses. */
static fx_status outdate_base_of(fx_bases *bases, const fx_model *difference, const fx_context *ctx,
                                 fx_error *err)
{
    const fx_note *note;
    FX_TRY(fx_note_of(difference, &note, err));
    if (note->checksum == note->base_checksum)
        return FX_OK;
    for (fx_offer *offer = bases->offers; offer < bases->offers + bases->count; offer++) {
        FX_TRY(find_checksum(offer, ctx, err));
        offer->is_outdated |= offer->checksum == note->base_checksum;
    }
    return FX_OK;
}

static bool is_newer(const fx_offer *a, const fx_offer *b)
{
    if (a->is_outdated != b->is_outdated)
        return b->is_outdated;
    if (a->serves_an_offer != b->serves_an_offer)
        return b->serves_an_offer;
    return !a->serves_an_input && b->serves_an_input;
}

fx_status fx_bases_newest(fx_bases *bases, const fx_model **newest, const fx_context *ctx,
                          fx_error *err)
{
    for (size_t i = 0; i < bases->count; i++) {
        const fx_model *model = bases->offers[i].model;
        FX_TRY(supply(bases, model, 1, ctx, err));
        if (fx_is_difference(model))
            FX_TRY(outdate_base_of(bases, model, ctx, err));
    }
    const fx_offer *best = bases->offers;
    for (size_t i = 1; i < bases->count; i++)
        best = is_newer(&bases->offers[i], best) ? &bases->offers[i] : best;
    *newest = bases->count ? best->model : NULL;
    return *newest ? fx_check_binding(*newest, ctx, err) : FX_OK;
}
