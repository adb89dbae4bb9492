/* The table of rules. */
#include "plans/check/rules.h"

const fx_rule_info fx_rules[FX_RULE_COUNT] = {
#define RULE(id, name, summary, explanation) {name, summary, explanation},
#include "plans/check/rule_list.h"
};
