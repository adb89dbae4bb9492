/* A site's side of the arithmetic: from its model to words, and to what it still owes. */
#ifndef FX_PIPELINES_ROUNDS_MASKS_WORDS_H
#define FX_PIPELINES_ROUNDS_MASKS_WORDS_H

#include "core/base/context.h"
#include "pipelines/rounds/masks/map.h"

typedef struct {
    const fx_map *map;
    /* These two have their names indexed. The model must have just the base's tensors. */
    const fx_model *model;
    const fx_model *residual; /* Optional. */
    double weight;

    /* Packs and masks map->runs[run] into its fx_word_run_size bytes, and may spoil the words. It
     * is called for many runs at once, and not for empty ones. */
    fx_status (*mask)(void *user, size_t run, uint64_t *words, uint8_t *bytes, fx_scratch *scratch,
                      fx_error *err);
    /* Gets those bytes, in order: map->size in all. */
    fx_piece_fn *emit;
    /* Optional. Gets the next residual, in order: each chunk of fx_residual_index(map->base). */
    fx_status (*keep)(void *user, const float *owed, fx_error *err);
    void *user;
} fx_words_request;

/* Refuses a weight out of range, other tensors than the base's, a value that is not finite, and an
 * opaque tensor that changed. The same request gives the same words, on any CPU and threads. */
fx_status fx_words_make(const fx_words_request *request, const fx_context *ctx, fx_error *err);

#endif
