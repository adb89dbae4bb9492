/* Packing what is packed already. A second lossy pass would change the values again, so wherever
 * the lossy stage stays the same, the bytes that it stored are carried over. */
#ifndef FX_PIPELINES_PBUF_CARRY_H
#define FX_PIPELINES_PBUF_CARRY_H

#include "core/model/walk.h"
#include "pipelines/chain.h"

/* If the pipeline starts with the lossy stage that packed `model`, or the model that it is a view
 * of, takes from there the settings that the pipeline leaves open. */
void fx_carry_settings(fx_pipeline *pipeline, const fx_model *model);

typedef struct {
    const fx_model *model;
    const fx_step *step;
    bool keeps_chunks;      /* Those of some tensor, which the same codec stored. */
    bool has_base;          /* The output is a difference. */
    bool keeps_base;        /* Its base is the one that the input has. */
    const fx_model *redone; /* A lossy file whose values went through a second lossy pass. */
} fx_carry;

/* `carry` starts as {0}, which carries nothing. `base` is the output's, or NULL. */
fx_status fx_carry_for(fx_carry *carry, const fx_model *model, const fx_pipeline *pipeline,
                       const fx_model *base, const fx_context *ctx, fx_error *err);

/* True if the tensor's chunks are kept. Each must be, even one that changes nothing by itself. */
bool fx_carry_keeps(const fx_carry *carry, const fx_tensor *tensor);
/* fx_chain_forward, but with the first stage's old output where that can be kept. */
fx_status fx_carry_chunk(const fx_carry *carry, const fx_chain *chain, fx_coding coding,
                         const fx_chunk *chunk, fx_room *out, fx_error *err);
/* For OpenFL's layouts: writes the tensor's old record, if `values` show that it can be kept. */
fx_status fx_carry_record(fx_carry *carry, const fx_tensor *tensor, const float *values,
                          fx_record_sink *sink, bool *carried, fx_error *err);
/* After packing: warns if there was a second lossy pass. */
void fx_carry_report(const fx_carry *carry, const fx_context *ctx);

#endif
