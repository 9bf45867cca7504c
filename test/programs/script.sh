#!/bin/sh
printf '%s|' "${0##*/}" "$#" "$@"
exit 3
