# shellcheck shell=bash
# What esker-node needs from Google Cloud. Google's Debian images have gcloud.
export CLOUDSDK_CONFIG=/run/esker-gcloud

metadata() {
    curl --fail --silent --show-error --max-time 5 --header 'Metadata-Flavor: Google' \
        "http://metadata.google.internal/computeMetadata/v1/instance/$1"
}

own_address() { metadata network-interfaces/0/ip; }
own_zone() { metadata zone | sed 's|.*/||'; }
read_secret() { gcloud secrets versions access "$1/versions/latest"; }
download() { gcloud storage cp "$1" "$2"; }

# The group goes on once this port is open. It has no hook for leaving: esker-drain.service does that at shutdown.
attend() {
    join_cluster
    SYSTEMD_LOG_LEVEL=warning exec systemd-socket-activate --listen "$(persist own_address):$JOINED_PORT" --accept /bin/true
}
