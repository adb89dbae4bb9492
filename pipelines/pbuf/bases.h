/* Finds the base that a difference needs among the models on offer. One of those may be a
 * difference too, and so on. */
#ifndef FX_PIPELINES_PBUF_BASES_H
#define FX_PIPELINES_PBUF_BASES_H

#include "pipelines/pbuf/difference.h"

typedef struct {
    const fx_model *model; /* With its names indexed. */
    bool has_checksum;
    uint64_t checksum;
    bool serves_an_offer, serves_an_input, is_outdated;
    bool was_tried; /* In the search that is under way. */
} fx_offer;

/* Starts as {0}. The models must outlive those that they are supplied to. */
typedef struct fx_bases {
    fx_offer *offers;
    size_t count;
    /* Optional, for when no offer fits. It leaves `base` NULL if it has none either. What it finds
     * is ready to read, and is the caller's to free, even after a failure. */
    fx_status (*find_elsewhere)(void *user, uint64_t checksum, fx_model **base, fx_error *err);
    void *user;
    struct fx_found_base *found; /* What that gave, for the next difference that needs it. */
} fx_bases;

/* Needed only with `find_elsewhere`. Each difference keeps the base that was found for it. */
void fx_bases_release(fx_bases *bases);

fx_status fx_bases_offer(fx_bases *bases, const fx_model *model, fx_arena *arena, fx_error *err);

/* Makes a difference ready to read, or fails with FX_ERR_BASE and says which model it needs.
 * Harmless for any other model. */
fx_status fx_bases_supply(fx_bases *bases, const fx_model *model, const fx_context *ctx,
                          fx_error *err);

/* The model that the offers lead up to, ready to read: the first that is not just there for
 * another's sake. NULL if nothing is on offer. */
fx_status fx_bases_newest(fx_bases *bases, const fx_model **newest, const fx_context *ctx,
                          fx_error *err);

#endif
