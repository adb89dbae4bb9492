/* Showing the report on a round's sites, as a table and as JSON. */
#ifndef FX_CLI_MODEL_AGGREGATE_SITE_TABLE_H
#define FX_CLI_MODEL_AGGREGATE_SITE_TABLE_H

#include "cli/term/json.h"
#include "pipelines/rounds/screen/report.h"

fx_status cli_sites_print(const fx_report *report, fx_error *err);
/* Adds the key `sites`. */
void cli_sites_json(const fx_report *report, cli_json *json);

#endif
