/* A small part of a chunk, which tells roughly what the whole would take on a grid. */
#ifndef FX_PIPELINES_CODING_EXCERPT_H
#define FX_PIPELINES_CODING_EXCERPT_H

#include "pipelines/coding/entropy.h"

typedef struct {
    size_t count; /* 0 if the chunk is too small for a part to tell anything. */
    float *values;
    int32_t *indices;
    uint8_t *tokens, *contexts;
} fx_excerpt;

/* For a chunk of `count` values. Returns false if memory ran out. */
bool fx_excerpt_init(fx_excerpt *excerpt, size_t count, fx_scratch *scratch);
/* The chunk's `contexts` may be NULL. */
void fx_excerpt_take(fx_excerpt *excerpt, const float *values, const uint8_t *contexts);
/* Sets the counts of the `whole` chunk's symbols to what the excerpt's tokens suggest. If the whole
 * has several tables, `tables` has the one for each token. So few values fit their own counts too
 * well: returns the bits a value that the whole will take more. */
double fx_excerpt_count(const fx_excerpt *excerpt, const uint8_t *tables, fx_symbols *whole);

#endif
