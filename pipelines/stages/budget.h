/* Shares one budget of bits among the chunks of a model, so that they all get about one step. */
#ifndef FX_PIPELINES_STAGES_BUDGET_H
#define FX_PIPELINES_STAGES_BUDGET_H

#include "pipelines/coding/column_sums.h"
#include "pipelines/coding/update.h"
#include "pipelines/stages/tiles.h"

typedef struct fx_budget fx_budget;

/* What a chunk may take: `bits` for each value, out of which `overhead` bytes are paid. */
typedef struct {
    double bits;
    size_t overhead;
} fx_share;

/* `bits` is the mean for each value of the chunks that will be entered. With `factors`, the
 * matrices of a difference may spend some on those. NULL if memory ran out. */
fx_budget *fx_budget_new(const fx_codec_env *env, double bits, bool factors);
void fx_budget_free(void *budget);

/* True for a tensor of a difference that the base lacks. It has no part in the budget. */
bool fx_budget_is_new(const fx_budget *budget, const fx_coding *coding);

/* Enters the chunk that `coding` is for. Many threads may do so at once. */
fx_status fx_budget_enter(fx_budget *budget, const fx_coding *coding, const fx_update *update,
                          fx_error *err);
/* Notes that the chunk stays exact in `size` bytes, which the others may pay for. */
void fx_budget_charge(fx_budget *budget, const fx_coding *coding, size_t size);
/* Keeps factors from the chunk's whole tensor: their error heeds no value's sign or size. */
void fx_budget_bar_factors(fx_budget *budget, const fx_coding *coding);
/* Decides the shares, once all chunks are entered. */
fx_status fx_budget_settle(void *budget, fx_error *err);
/* See fx_tiles_ready. */
fx_status fx_budget_ready(void *budget, size_t first, size_t *end, fx_error *err);
/* NULL if the budget is. */
const fx_tiles *fx_budget_tiles(const fx_budget *budget);

/* Of all the chunks of this tensor that were entered. NULL if it needs none. */
const fx_column_sums *fx_budget_column_sums(const fx_budget *budget, const fx_coding *coding);

/* If the chunk has no part in the budget, or that is NULL, it gets `bits` and pays its own way. */
fx_share fx_budget_share(const fx_budget *budget, const fx_coding *coding, double bits);

#endif
