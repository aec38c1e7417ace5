# shellcheck shell=bash
# What esker-node needs from AWS.
export AWS_REGION

metadata() {
    local ask=(curl --fail --silent --show-error --max-time 5) service=http://169.254.169.254/latest token
    token=$("${ask[@]}" --request PUT --header 'X-aws-ec2-metadata-token-ttl-seconds: 60' $service/api/token) &&
        "${ask[@]}" --header "X-aws-ec2-metadata-token: $token" "$service/meta-data/$1"
}

own_address() { metadata local-ipv4; }
own_zone() { metadata placement/availability-zone; }
read_secret() { aws secretsmanager get-secret-value --secret-id "$1" --query SecretString --output text; }
download() { aws s3 cp --only-show-errors "$1" "$2"; }

# Keeps the group waiting at a lifecycle hook until a step is done. After a reboot no hook waits, and these calls fail.
hold() {
    local hook=(--auto-scaling-group-name "$GROUP" --lifecycle-hook-name "$1" --instance-id "$(persist metadata instance-id)")
    "$2" &
    local step=$! beat=$SECONDS
    while kill -0 $step 2>/dev/null; do
        sleep 1
        if ((SECONDS - beat >= 60)); then
            beat=$SECONDS
            aws autoscaling record-lifecycle-action-heartbeat "${hook[@]}" || true
        fi
    done
    wait $step
    AWS_MAX_ATTEMPTS=10 aws autoscaling complete-lifecycle-action "${hook[@]}" --lifecycle-action-result CONTINUE || true
}

is_terminating() { [[ $(metadata autoscaling/target-lifecycle-state) == Terminated ]]; }

attend() {
    is_terminating || hold join join_cluster
    until is_terminating; do sleep 2; done
    hold leave leave_cluster
}
