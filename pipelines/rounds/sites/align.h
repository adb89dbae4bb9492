/* Lines up what the sites sent, which may be parts, differences or other names for one model. All
 * that comes later in a round sees models with the same tensors. */
#ifndef FX_PIPELINES_ROUNDS_SITES_ALIGN_H
#define FX_PIPELINES_ROUNDS_SITES_ALIGN_H

#include "core/base/context.h"
#include "pipelines/rounds/combine/aggregation.h"

/* Set the first group, and leave the rest zero. */
typedef struct {
    const fx_model *like; /* Optional: the model whose names all the others take. */
    const fx_model *rest; /* Optional: the model that has what no site sent. */
    bool is_partial;      /* The sites may differ in the tensors that they have. */
    bool checks_origins;  /* See origins.h. */

    bool *unrelated; /* As fx_check_origins left it, if that has run. */
    fx_arena arena;
    fx_model **made;
    size_t made_count;
} fx_alignment;

/* Replaces the sites and the base of `of`, and `rest`, with models that last as long as the
 * alignment. */
fx_status fx_align_sites(fx_alignment *self, fx_aggregation *of, fx_error *err);

/* Refuses sites that differ in names, unless `is_partial`. In place of each tensor that it lacks, a
 * site then gets one that fx_tensor_is_borrowed tells apart. That is the base's if there is one, so
 * that the site's update is zero there. */
fx_status fx_align_fill(fx_alignment *self, fx_aggregation *of, fx_error *err);

/* Replaces `*model` with one that also has the rest. */
fx_status fx_align_complete(fx_alignment *self, const fx_model **model, fx_error *err);

void fx_alignment_release(fx_alignment *self);

#endif
