/* The tensor.db in which the aggregator of OpenFL 1.8 and later keeps every round. */
#ifndef FX_CORE_FORMATS_TENSOR_DB_TENSOR_DB_H
#define FX_CORE_FORMATS_TENSOR_DB_TENSOR_DB_H

#include "core/formats/format.h"

/* The `select` option is the number of a round. */
extern const fx_format fx_format_tensor_db;

typedef struct {
    int32_t round;   /* The newest, with which a restart would begin; -1 if none was finished. */
    fx_label origin; /* The aggregator's id, which ends in the start of its plan's hash. */
} fx_tensor_db_summary;

/* Reads no values. */
fx_status fx_tensor_db_summarize(const char *path, fx_tensor_db_summary *summary, fx_error *err);

#endif
