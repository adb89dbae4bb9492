/* The forms in which a quantized chunk is stored. fx-pbuf(5) gives their layout. */
#ifndef FX_PIPELINES_CODING_GRID_FORMS_H
#define FX_PIPELINES_CODING_GRID_FORMS_H

#include "pipelines/coding/grid.h"

/* A chunk's first byte. The stage's version 1 has the first three. */
enum {
    FX_FORM_EXACT,
    FX_FORM_GRID,
    FX_FORM_DITHERED,
    FX_FORM_MODELLED,
    FX_FORM_ZERO,
    FX_FORM_SHARED_TRELLIS,
    FX_FORM_SPLIT_TRELLIS,
    FX_FORM_LIFTED,    /* The lifts, and then a chunk of one of the four forms before this. */
    FX_FORM_PREDICTED, /* See low_rank/prediction.h. */
};
/* The version of the stage that brought the last. */
enum { FX_QUANTIZE_WITH_FACTORS = 3 };

/* Writes the chunk only if it `fits` in less than its values take. */
fx_status fx_grid_write(const fx_quantized *q, fx_room *out, bool *fits, fx_scratch *scratch,
                        fx_error *err);
/* Reads any form but the first and the last. `out->capacity` is the exact size of the values. */
fx_status fx_grid_read(const fx_coding *coding, fx_span stored, fx_room *out, fx_error *err);

#endif
