/* What the files of the exchange share. */
#pragma once

#include "proxy/core/exchange.h"

/* exchange.c: the request may go. */
void exchange_forward(struct exchange *exchange);

/* exchange_hold.c */
void exchange_hold(struct exchange *exchange);
/* It was approved, or a rule now allows it. */
void exchange_let_go(struct exchange *exchange);
void exchange_stop_holding(struct exchange *exchange);

/* exchange_log.c */
struct record exchange_record(const struct exchange *exchange, enum record_event event);
void exchange_log_end(const struct exchange *exchange);
