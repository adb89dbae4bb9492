/* New workspaces, from the files in plans/templates, which are built into the program. */
#ifndef FX_PLANS_WORKSPACE_H
#define FX_PLANS_WORKSPACE_H

#include "pipelines/pipeline.h"
#include "plans/release.h"

typedef struct {
    fx_pipeline pipeline;
    bool has_fx_classes; /* The plan names fx's aggregator and collaborator, and not OpenFL's. */
} fx_template;

/* The stages, "chain" and "federation". NULL after the last. */
const char *fx_template_name(size_t index);
/* Takes one of those names, or a SPEC. A fault is FX_ERR_USAGE. */
fx_status fx_template_parse(fx_template *template, const char *text, fx_arena *arena,
                            fx_error *err);

/* Writes all the files or none, and never replaces one. */
fx_status fx_workspace_create(const char *folder, const fx_template *template, fx_release release,
                              fx_arena *arena, fx_error *err);

#endif
