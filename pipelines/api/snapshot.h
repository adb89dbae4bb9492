/* A model that never changes, which its holders share. Only its maker writes to it. */
#ifndef FX_PIPELINES_API_SNAPSHOT_H
#define FX_PIPELINES_API_SNAPSHOT_H

#include <stdatomic.h>

#include "pipelines/api/api.h"

struct fx_snapshot {
    atomic_size_t holders;
    fx_model *model; /* With the heading's round. */
    const char *subject;
    uint64_t checksum;
    bool is_lazy; /* Else the model is one over `memory`. */
    _Atomic uint64_t filled_checksum;

    /* What the model reads from. Each is optional, and is freed with the snapshot. */
    void *memory;
    fx_snapshot *sources[2];
    fx_pipe *pipe;
};

fx_status fx_check_round(int32_t round, fx_error *err);
/* fx_model_over_arrays, with a round that it checks. */
fx_status fx_round_over_arrays(fx_model **model, const fx_array *arrays, size_t count,
                               int32_t round, fx_error *err);

/* To make one: allocate it with the tensors and round of `like`, fill every chunk once, and seal
 * it. Free it even after a failure. */
fx_status fx_snapshot_allocate(fx_snapshot **snapshot, const fx_model *like, fx_span subject,
                               fx_error *err);
void fx_snapshot_fill(fx_snapshot *snapshot, const fx_tensor *tensor, uint64_t index,
                      const void *chunk);
fx_status fx_snapshot_seal(fx_snapshot *snapshot, const fx_context *ctx, fx_error *err);

/* All three steps, with the values of a model. */
fx_status fx_snapshot_of(fx_snapshot **snapshot, const fx_model *model, fx_span subject,
                         const fx_context *ctx, fx_error *err);

/* A lazy one takes two steps: give it a model, which it then owns, with all that this reads from;
 * then label it. Free it even after a failure. */
fx_status fx_snapshot_begin_lazy(fx_snapshot **snapshot, fx_error *err);
fx_status fx_snapshot_label(fx_snapshot *snapshot, int32_t round, fx_span subject, fx_error *err);
/* Both steps, for a view of `source`'s model. It is not sealed. */
fx_status fx_snapshot_show(fx_snapshot **snapshot, fx_snapshot *source, int32_t round,
                           fx_span subject, fx_error *err);
/* The first step, with a file for the model. */
fx_status fx_snapshot_of_file(fx_snapshot **snapshot, const fx_pipe *pipe, const char *path,
                              fx_read_options options, fx_error *err);
/* Frees the snapshot and sets it to NULL, unless `st` is FX_OK. Returns `st`. */
fx_status fx_snapshot_result(fx_snapshot **snapshot, fx_status st);
const fx_context *fx_snapshot_context(const fx_snapshot *snapshot);

/* Adds a holder, and returns the snapshot, which may be NULL. */
fx_snapshot *fx_snapshot_share(fx_snapshot *snapshot);
/* Makes `slot` a holder of the snapshot, in place of the one that it held. */
void fx_snapshot_hold(fx_snapshot **slot, fx_snapshot *snapshot);

static inline fx_span fx_subject_of(fx_heading heading)
{
    return fx_span_of(heading.subject ? heading.subject : "");
}

#endif
