/* An account of where a pack took more than its `bits`, and why. */
#ifndef FX_PIPELINES_PBUF_OVERRUN_H
#define FX_PIPELINES_PBUF_OVERRUN_H

#include "core/model/walk.h"
#include "pipelines/pipeline.h"

/* The tensors with one cause. Sizes are in bytes beyond `bits`. */
typedef struct {
    size_t tensors, last_position;
    double excess, last_excess, greatest_excess;
    fx_label costliest;
} fx_overrun_entry;

/* Starts as {0}, and stays so for a pipeline that has no size to meet. */
typedef struct {
    double bits, values, bytes;
    fx_overrun_entry of[FX_CAUSES];
} fx_overrun;

/* Enters a chunk that took `size` bytes, with its headers. Chunks must come in order. */
void fx_overrun_add(fx_overrun *overrun, const fx_pipeline *pipeline, const fx_chunk *chunk,
                    size_t size, fx_cause cause);

/* One sentence, without a full stop. It is empty if the pack kept within a twentieth of `bits`. */
fx_line fx_overrun_text(const fx_overrun *overrun);

#endif
