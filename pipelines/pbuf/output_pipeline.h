/* Which pipeline an output gets. fx-model(1) has the table, and this is its one place.
 * stages/secrecy.h then says whether it is encrypted, and for whom. */
#ifndef FX_PIPELINES_PBUF_OUTPUT_PIPELINE_H
#define FX_PIPELINES_PBUF_OUTPUT_PIPELINE_H

#include "core/formats/format.h"
#include "pipelines/pipeline.h"

/* A pointer is NULL where there is no such thing. */
typedef struct {
    const fx_format *format;
    const fx_pipeline *spec; /* What the user asked for. */
    const char *plan_path;
    const fx_pipeline *planned, *planned_whole; /* A plan's, for a difference and for a model. */
    const fx_model *input; /* The one model that the output is another form of. */
    const fx_model *base;  /* Makes the output a difference. */
    bool unpacks;          /* The user wants the input's values, not a new packing. */
    bool is_average;       /* Of a round's sites: only a little of it is new. */
    bool has_map;          /* A masked sum, whose map 'none' has no place for. */
} fx_output_facts;

/* It is empty unless the output is a proto. */
fx_pipeline fx_output_pipeline(const fx_output_facts *facts);

#endif
