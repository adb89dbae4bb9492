/* A file that keeps what a lossy pack lost, for the next pack to add. It also keeps what the pack
 * started from, so that the same pack can be made again. fx-pbuf(5) gives the layout. */
#ifndef FX_PIPELINES_ROUNDS_STATE_RESIDUAL_H
#define FX_PIPELINES_ROUNDS_STATE_RESIDUAL_H

#include "pipelines/pbuf/pack.h"

typedef struct fx_residual fx_residual;

/* All of it must outlive the residual. The models are ready to read. */
typedef struct {
    const fx_model *model;        /* What is to be packed. */
    const fx_model *input, *base; /* With its round, these tell a repeat. The base is optional. */
    const fx_model *old;          /* The file so far, or NULL. */
    fx_outfile *out;              /* The new file. It seeks. */
    const fx_pipeline *pipeline;  /* For that: exact, and of fx's own stages. */
    fx_keyring *audience;
} fx_residual_request;

/* Checks all of the old file, and starts the new one. Free the residual even after a failure. */
fx_status fx_residual_new(fx_residual **residual, const fx_residual_request *request,
                          const fx_context *ctx, fx_error *err);
/* Makes one pack of the model use it. When that pack has succeeded, the new file is complete. */
void fx_residual_attach(fx_residual *residual, fx_pack_options *options);
void fx_residual_free(fx_residual *residual);

fx_status fx_residual_index(fx_model **index, const fx_model *model, fx_error *err);

#endif
