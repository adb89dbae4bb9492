/* Telling how the sites of an aggregate compare: warnings, a table and JSON. */
#ifndef FX_CLI_MODEL_AGGREGATE_SITE_TABLE_H
#define FX_CLI_MODEL_AGGREGATE_SITE_TABLE_H

#include "cli/session/session.h"
#include "cli/term/json.h"
#include "pipelines/rounds/screen/report.h"

/* Starts as {.of = ...}. Its memory is the session's. */
typedef struct {
    const fx_aggregation *of;
    fx_site_report *reports;
    size_t *order; /* The sites, from the most remarkable to the least. */
    size_t marked;
} cli_sites;

/* Reads the sites, unless the aggregate has been written already. A second call does nothing. */
fx_status cli_sites_judge(cli_sites *sites, cli_session *session, fx_model *aggregate,
                          fx_error *err);

/* The rest need the sites judged. This warns of marked ones or, under --strict, refuses them. */
fx_status cli_sites_complain(const cli_sites *sites, const cli_session *session, fx_error *err);
fx_status cli_sites_print(const cli_sites *sites, fx_error *err);
/* Adds the key `sites`. */
void cli_sites_json(const cli_sites *sites, cli_json *json);

#endif
