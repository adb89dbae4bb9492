/* New workspaces, from the files in plans/templates, which are built into the program. */
#ifndef FX_PLANS_WORKSPACE_H
#define FX_PLANS_WORKSPACE_H

#include "pipelines/pipeline.h"

/* A template is a stage with its `workspace_settings`, or "chain". NULL after the last. */
const char *fx_template_name(size_t index);
fx_status fx_template_pipeline(fx_pipeline *pipeline, const char *name, fx_arena *arena,
                               fx_error *err);

/* Writes all the files or none, and never replaces one. */
fx_status fx_workspace_create(const char *folder, const fx_pipeline *pipeline, fx_error *err);

#endif
