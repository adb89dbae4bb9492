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

/* Applies --dtype to a view. The output's format must be settled. */
fx_status cli_cast_floats(const cli_args *args, const cli_output *output, fx_model *view,
                          fx_error *err);

#endif
