/* A pipeline, and the one builder that makes it from a plan, a SPEC or a file's header. */
#ifndef FX_PIPELINES_PIPELINE_H
#define FX_PIPELINES_PIPELINE_H

#include "pipelines/stage.h"

enum { FX_MAX_STEPS = 4 };

/* Starts as {0}. It is a plain value: the texts of its settings live in the caller's arena. */
typedef struct fx_pipeline {
    fx_step steps[FX_MAX_STEPS];
    size_t count;
} fx_pipeline;

/* To build one: add a stage, set its settings, check it, and so on for the next.
 * A senseless order is refused by the add. `none` gives way to any other stage. */
fx_status fx_pipeline_add(fx_pipeline *pipeline, const char *name, fx_step **step, fx_error *err);
fx_status fx_step_set(fx_step *step, const fx_setting *setting, const char *text, fx_arena *arena,
                      fx_error *err);
fx_status fx_step_set_number(fx_step *step, const fx_setting *setting, double number,
                             fx_error *err);
fx_status fx_step_check(const fx_step *step, fx_error *err);

/* A step with every setting at its default. */
fx_step fx_step_of(const fx_stage *stage);
fx_status fx_stage_find_setting(const fx_stage *stage, const char *name, const fx_setting **setting,
                                fx_error *err);
/* NULL unless one of the pipeline's stages has a setting of that name. Those of 'masked' mean other
 * things, and do not count. */
const fx_value *fx_pipeline_value(const fx_pipeline *pipeline, const char *setting_name);
const fx_value *fx_step_value(const fx_step *step, const char *setting_name);

/* A SPEC is `quantize:bits=4+encrypted`. Its faults are FX_ERR_USAGE. */
fx_status fx_pipeline_parse(fx_pipeline *pipeline, const char *spec, fx_arena *arena,
                            fx_error *err);
/* The same from words that end with NULL: each stage's name, then its settings as "name=value". */
fx_status fx_pipeline_parse_words(fx_pipeline *pipeline, const char *const *words, fx_arena *arena,
                                  fx_error *err);
/* The SPEC, with the numbers and flags that were given. */
fx_line fx_pipeline_spec(const fx_pipeline *pipeline);
/* The stages alone: "quantize+encrypted". */
fx_line fx_pipeline_name(const fx_pipeline *pipeline);
/* A number or a flag, as it is written in a SPEC or in YAML. */
fx_label fx_setting_label(const fx_setting *setting, double number);

/* What a tensor must be cast to first: OpenFL's layouts hold float32, and a stage may narrow. */
fx_dtype fx_pipeline_stored_dtype(const fx_pipeline *pipeline, fx_dtype dtype);
bool fx_pipeline_is_lossy(const fx_pipeline *pipeline);
bool fx_pipeline_encrypts(const fx_pipeline *pipeline);
/* True if it has 'exclude', which goes by the names of tensors. */
bool fx_pipeline_has_globs(const fx_pipeline *pipeline);
/* Refuses a glob that matches no tensor of a whole model. */
fx_status fx_pipeline_check_globs(const fx_pipeline *pipeline, const fx_model *model,
                                  fx_error *err);
/* Refuses a rate that only a difference, or only a sender with a residual, survives. */
fx_status fx_pipeline_check_rate(const fx_pipeline *pipeline, bool is_difference, bool has_residual,
                                 fx_error *err);
/* What fx keeps a model exactly with: zstd, or zstd+encrypted. */
fx_pipeline fx_pipeline_lossless(bool encrypts);
/* The same with the settings that this pipeline has for those stages, except that none narrows. */
fx_pipeline fx_pipeline_exact(const fx_pipeline *pipeline);

#endif
