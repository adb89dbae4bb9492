/* A pipeline as a file records it. fx-pbuf(5) gives the layout. */
#ifndef FX_PIPELINES_RECIPE_H
#define FX_PIPELINES_RECIPE_H

#include "pipelines/pipeline.h"

/* The spans point into the bytes that it was parsed from. */
typedef struct {
    fx_pipeline pipeline;
    unsigned versions[FX_MAX_STEPS];
    fx_span headers[FX_MAX_STEPS]; /* Each stage's own. */
    fx_span bytes;
    bool has_metadata; /* The file was written with an appendix. */
} fx_recipe;

fx_status fx_recipe_parse(fx_recipe *recipe, fx_span bytes, fx_error *err);
/* Appends one stage to a recipe's bytes. */
fx_status fx_recipe_append(fx_buf *recipe, const fx_step *step, unsigned version, fx_span header,
                           bool marks_metadata, fx_error *err);

/* The refusal of something that a later release wrote. */
fx_status fx_too_new(fx_error *err, const char *what, unsigned number);

#endif
