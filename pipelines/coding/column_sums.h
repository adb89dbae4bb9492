/* A chunk of a very wide tensor has too few values of a column to tell whether it is small. So the
 * squares of each column are summed beforehand, to the same bits in any order of the chunks. */
#ifndef FX_PIPELINES_CODING_COLUMN_SUMS_H
#define FX_PIPELINES_CODING_COLUMN_SUMS_H

#include "pipelines/stage.h"

typedef struct fx_column_sums fx_column_sums;

bool fx_needs_column_sums(const fx_tensor *tensor);
/* Release it with free. NULL if memory ran out. */
fx_column_sums *fx_column_sums_new(const fx_tensor *tensor);

/* `first` is the place of the first value in the tensor. Many threads may add at once. */
void fx_column_sums_add(fx_column_sums *sums, uint64_t first, const float *values, size_t count);
/* At most the mean square of the column of the value at `place`, and within a tenth or so of it. */
double fx_column_mean_square(const fx_column_sums *sums, uint64_t place);

#endif
