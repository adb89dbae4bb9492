/* What the template of --into may bring into a round's result. */
#ifndef FX_CLI_MODEL_AGGREGATE_TEMPLATE_H
#define FX_CLI_MODEL_AGGREGATE_TEMPLATE_H

#include "cli/session/session.h"
#include "pipelines/rounds/round.h"

/* Refuses one that has other labels or tokens than the sites, or old weights beside those that are
 * replaced. One that is a site loses the metadata that the others lack. `template` may be NULL. */
fx_status cli_vet_template(cli_session *session, const fx_model *template,
                           const fx_round_request *request, fx_error *err);

#endif
