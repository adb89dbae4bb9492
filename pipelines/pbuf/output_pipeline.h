/* Which pipeline an output gets. fx-model(1) has the table, and this is its one place.
 * stages/audience.h then says whom it is encrypted for. */
#ifndef FX_PIPELINES_PBUF_OUTPUT_PIPELINE_H
#define FX_PIPELINES_PBUF_OUTPUT_PIPELINE_H

#include "core/formats/format.h"
#include "pipelines/pipeline.h"

/* A pointer is NULL where there is no such thing. */
typedef struct {
    const char *path;
    const fx_format *format;
    const fx_pipeline *spec; /* What the user asked for. */
    const char *plan_path;
    const fx_pipeline *planned, *planned_whole; /* A plan's, for a difference and for a model. */
    const fx_model *input;     /* The one model that the output is another form of. */
    const fx_model *base;      /* Makes the output a difference. */
    const fx_keyring *offered; /* The user's keys, and whatever opened the input. */
    bool unpacks;              /* The user wants the input's values, not a new packing. */
    bool has_encrypted_input;  /* Of all that went into the output. */
    bool has_recipients, asks_passphrase;
} fx_output_facts;

/* Leaves the pipeline empty unless the output is a proto. A request for encryption is met or
 * refused: nothing falls back to plain output. */
fx_status fx_output_pipeline(fx_pipeline *pipeline, const fx_output_facts *facts,
                             const fx_context *ctx, fx_error *err);
/* True if the output is to be encrypted under a passphrase. */
bool fx_output_wants_passphrase(const fx_output_facts *facts);

#endif
