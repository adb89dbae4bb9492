/* One chunk of one tensor at every site, checked and clipped. A value that has no average, such as
 * a mask's infinity, must be the same at every site. It reads as zero, and is put back at the end.
 */
#ifndef FX_PIPELINES_ROUNDS_COMBINE_COLUMNS_H
#define FX_PIPELINES_ROUNDS_COMBINE_COLUMNS_H

#include "pipelines/rounds/combine/aggregation.h"
#include "pipelines/rounds/combine/combine.h"

/* Set the first group, and leave the rest zero. Its memory is the scratch's. */
typedef struct {
    const fx_aggregation *of;
    fx_reader *const *readers; /* One for each site. */
    const double *scales;      /* Optional: by how much to scale each site's update. */
    const double *base;        /* With those: the base's values. */
    uint64_t chunk;
    size_t count; /* Of real values: a complex one counts as two. */
    size_t room;  /* The chunks are kept if they fit in this, and else read again when asked for. */
    bool wants_slab; /* To hold a slice of every chunk, if they are not all kept. */
    bool is_whole;   /* The result is a whole number, whatever the sites agree on. */
    fx_scratch *scratch;

    bool keeps_all;
    uint8_t **kept, *spare, *unclipped;
    uint8_t *slab;
    size_t slice; /* How many values of each site fit in the slab. */
    bool *was_read;
    uint8_t *first; /* The first site's values as they were, if some have no average. */
    bool has_first;
} fx_columns;

fx_status fx_columns_open(fx_columns *columns, fx_error *err);
/* Unless all are kept, the column lasts only until the next call. */
fx_status fx_columns_get(fx_columns *columns, size_t site, fx_column *column, fx_error *err);
/* The bytes that a site's column takes for so many values. */
size_t fx_columns_size(const fx_columns *columns, size_t site, size_t count);

/* Stores the result as `dtype`, with whatever is the same at every site exactly as it is there. */
fx_status fx_columns_finish(fx_columns *columns, const double *result, void *values, fx_dtype dtype,
                            fx_error *err);

#endif
