/* The tensor.db of a plan. Once it holds a round, OpenFL's own aggregator restarts from there, and
 * not from the init file. */
#ifndef FX_PLANS_DATABASE_H
#define FX_PLANS_DATABASE_H

#include "core/formats/tensor_db/tensor_db.h"
#include "plans/plan.h"

/* As seen from the workspace, whether or not the aggregator keeps one. */
const char *fx_plan_database_name(const fx_plan *plan);

/* As seen from the current folder; it need not exist. NULL if the aggregator keeps none. */
fx_status fx_plan_database(fx_plan *plan, const char **path, fx_error *err);

/* The aggregator finds only the tensors that were stored under its own plan's hash. */
bool fx_database_is_for(const fx_tensor_db_summary *database, const char *plan_hash);

#endif
