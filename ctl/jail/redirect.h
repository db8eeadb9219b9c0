/* The jail's firewall: DNS and outward TCP go to the listeners, and the rest is logged and
 * rejected. It makes programs work and refusals visible. It is not what confines them, as there is
 * no interface for a packet to leave by. */
#pragma once

/* Of packets, not of rejections: a flood must not fill the log. */
enum { REDIRECT_LOGGED_PER_SECOND = 50, REDIRECT_LOGGED_AT_ONCE = 200 };

enum coverage { REDIRECT_NONE, REDIRECT_IPV4, REDIRECT_ALL };

/* Loads it with nft, or else with iptables. A run tries ctl/jail/redirect_netlink.h first. */
enum coverage redirect_load(void);
