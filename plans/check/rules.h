/* The rules of `fx plan validate`. Their names are stable. */
#ifndef FX_PLANS_CHECK_RULES_H
#define FX_PLANS_CHECK_RULES_H

typedef enum {
#define RULE(id, name, summary, explanation) FX_RULE_##id,
#include "plans/check/rule_list.h"
#undef RULE
    FX_RULE_COUNT
} fx_rule;

typedef struct {
    const char *name, *summary, *explanation;
} fx_rule_info;

extern const fx_rule_info fx_rules[FX_RULE_COUNT];

#endif
