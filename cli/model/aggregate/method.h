/* The options that say how `fx model aggregate` combines its sites. */
#ifndef FX_CLI_MODEL_AGGREGATE_METHOD_H
#define FX_CLI_MODEL_AGGREGATE_METHOD_H

#include "cli/session/session.h"
#include "pipelines/rounds/combine/aggregate.h"

extern const cli_option opt_weights, opt_method, opt_trim, opt_clip;

/* Fills in all of `of` but the sites and the base. */
fx_status cli_parse_aggregation(cli_session *session, fx_aggregation *of, double *total_weight,
                                fx_error *err);

#endif
