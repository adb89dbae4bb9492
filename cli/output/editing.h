/* The options that choose, rename and cast a model's tensors on its way to an output. */
#ifndef FX_CLI_OUTPUT_EDITING_H
#define FX_CLI_OUTPUT_EDITING_H

#include "cli/output/target.h"

extern const cli_option opt_dtype, opt_include, opt_exclude, opt_strip_prefix, opt_add_prefix,
    opt_rename;

#define CLI_EDITING_OPTIONS \
    &opt_dtype, &opt_include, &opt_exclude, &opt_strip_prefix, &opt_add_prefix, &opt_rename

/* Applies the globs, the prefixes and the renames to each view. One that fits none of them gets a
 * warning. */
fx_status cli_select_tensors(cli_session *session, fx_model *const *views, size_t count,
                             fx_error *err);

/* The same for one view, but without the globs. Call it after cli_select_tensors. */
fx_status cli_rename_tensors(cli_session *session, fx_model *view, fx_error *err);

/* Applies --dtype to a view. */
fx_status cli_cast_floats(const cli_args *args, fx_model *view, fx_error *err);

/* A plan's 'narrow' is for OpenFL's averages in a live run. Only a SPEC's rounds a file. */
void cli_keep_float64(const fx_model *model, cli_output *output);

#endif
