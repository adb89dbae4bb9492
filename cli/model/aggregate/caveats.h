/* Warnings about an average that is right, and still may not be what its user wanted. */
#ifndef FX_CLI_MODEL_AGGREGATE_CAVEATS_H
#define FX_CLI_MODEL_AGGREGATE_CAVEATS_H

#include "cli/session/session.h"
#include "pipelines/rounds/combine/aggregate.h"

/* Call it once the aggregate has been read. */
fx_status cli_warn_of_caveats(cli_session *session, fx_model *aggregate, const fx_aggregation *of,
                              fx_error *err);

#endif
