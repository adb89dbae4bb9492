/* Where a plan's tensor.db is, and whether it still belongs to the plan. */
#include "plans/database.h"

const char *fx_plan_database_name(const fx_plan *plan)
{
    const char *name = fx_node_text(fx_plan_setting(plan, "aggregator", "persistent_db_path"));
    return name && name[0] ? name : "tensor.db";
}

fx_status fx_plan_database(fx_plan *plan, const char **path, fx_error *err)
{
    const fx_node *is_on = fx_plan_setting(plan, "aggregator", "persist_checkpoint");
    *path = NULL;
    if (!plan->root || plan->release < FX_1_8 || fx_plan_is_workflow(plan) ||
        fx_plan_has_fx_classes(plan) || (is_on && !fx_node_text(is_on) && is_on->number == 0))
        return FX_OK;
    *path = fx_plan_resolve(plan, fx_plan_database_name(plan));
    return *path ? FX_OK : fx_out_of_memory(err);
}

bool fx_database_is_for(const fx_tensor_db_summary *database, const char *plan_hash)
{
    return fx_ends_with(database->origin.text, fx_label_printf("_%.8s", plan_hash).text);
}
