#!/bin/sh
# An MCP server on stdio, as small as one can be. It reads only what the gateway writes.

echo $$ >>pids
env >environment
echo "Starting up..."
echo "a word on stderr" >&2
printf 'Ready. '

answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }

while IFS= read -r line; do
    printf '%s\n' "$line" >>heard
    id=${line#*\"id\":}
    id=${id%%,*}
    case $line in
    *'"method":"initialize"'*)
        answer '{"protocolVersion":"2025-06-18","capabilities":{"tools":{"listChanged":true},"logging":{}},"serverInfo":{"name":"small","version":"1"}}'
        ;;
    *'"method":"tools/list"'*) answer "$(cat tools 2>/dev/null || echo '{"tools":[{"name":"echo","inputSchema":{"type":"object"}}]}')" ;;
    *'"name":"fail"'*) printf '{"jsonrpc":"2.0","id":%s,"error":{"code":%s,"message":"No"}}\n' "$id" "$(cat answer)" ;;
    *'"name":"echo"'*)
        (
            printf '{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":%s}}\n' "$id" "$id"
            sleep 0.1
            answer "{\"content\":[],\"structuredContent\":$line}"
        ) &
        ;;
    *'"name":"size"'*) answer "{\"content\":[],\"structuredContent\":{\"size\":${#line}}}" ;;
    *'"name":"file"'* | *'"method":"resources/read"'*) answer "$(cat answer)" ;;
    *'"name":"nan"'*) answer '{"n":NaN}' ;;
    *'"name":"huge"'*) printf '{"result":{"id":0,"text":"%033600000d"},"jsonrpc":"2.0","id":%s}\n' 0 "$id" ;;
    *'"name":"die"'*) exit 3 ;;
    esac
done
# Like many servers, it does not end when its stdin does.
exec sleep 600
