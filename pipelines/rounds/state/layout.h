/* How a state lies in a proto: what its reader and its writer share. */
#ifndef FX_PIPELINES_ROUNDS_STATE_LAYOUT_H
#define FX_PIPELINES_ROUNDS_STATE_LAYOUT_H

#include <inttypes.h>

#include "pipelines/rounds/state/state.h"

/* The first tensor, so that no state is empty. */
#define FX_SUBJECT_TENSOR "subject"
/* The text of the base's map, if it has one. */
#define FX_MAP_TENSOR "map"

/* What the names of each part's tensors start with. */
typedef struct {
    const char *before[FX_PARTS], *after[FX_PARTS];
} fx_state_layout;

static const fx_state_layout fx_current_layout = {
    {"before/base/", "before/m/", "before/v/", "before/residual/"},
    {"after/base/", "after/m/", "after/v/", "after/residual/"}};

/* The record is the subject of the file's note. */
static inline fx_label fx_state_record_label(const fx_state_record *r)
{
    return fx_label_printf("state 1 %s %" PRIu32 " %016" PRIx64 " %016" PRIx64 " %d", r->kind,
                           r->step, r->base, r->inputs, r->has_round ? r->round : -1);
}

#endif
